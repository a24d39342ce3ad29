import pytest

import tflconv.api
from tflconv.ir.verify import verify


@pytest.fixture(autouse=True)
def verify_after_every_pass(monkeypatch):
    monkeypatch.setattr(tflconv.api, "_unobserved", lambda name, module: verify(module))

import pytest

import tflconv.api
from tflconv.ir.verify import verify
from tflconv.pipeline import lower

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(autouse=True)
def verify_after_every_pass(monkeypatch):
    def verifying_lower(module, observe, *args, **options):
        def verify_and_observe(name, module):
            verify(module)
            observe(name, module)

        return lower(module, verify_and_observe, *args, **options)

    monkeypatch.setattr(tflconv.api, "lower", verifying_lower)

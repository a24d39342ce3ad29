"""A target is what its file says, whatever it is called and whichever release it was for."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import tflconv
from tests.quantized_support import real
from tests.support import EXAMPLE, ROOT, File, run_onnx, snr
from tflconv.legalize.targets.options import SHIPPED
from tflconv.legalize.targets.rows import Row
from tflconv.legalize.targets.target import Rates, load_target

STORED = ROOT / "tests" / "formats" / "target-1.toml"
FIXED = {"dim": {"batch": 1}}


def test_a_stored_target_opens_whole():
    target = load_target(STORED)
    assert (target.name, target.fallback) == ("micro", load_target("cpu"))
    assert (target.static, target.float16, target.partitions) == (True, True, 2)
    assert target.rates == Rates(1e12, 2e10, 2e-6, 3e9, 1e-5)
    common = Row(("float32", "int8"), 4, limits={"size": (-float("inf"), 4096)})
    assert target.rows["ADD"] == (common._replace(checks=("same-shapes",), traps=("same-grid",)),)
    [conv] = target.rows["CONV_2D"]
    assert (conv.version, conv.constant, conv.variable) == (5, (1, 2), (0,))
    assert (conv.limits["stride_h"], conv.limits["in1.type"]) == ((1, 2), {"float32", "int8"})
    assert (target.runtime, target.xnnpack) == ("litert", False)


@pytest.mark.parametrize("name", SHIPPED)
def test_a_renamed_copy_of_a_shipped_target_does_the_same(tmp_path, name):
    copy = shutil.copy(SHIPPED[name], tmp_path / "renamed.toml")
    options = FIXED | {"quantize": "int8", "calibration": EXAMPLE.with_name("digits-samples.npz")}
    shipped, renamed = (tflconv.convert(EXAMPLE, target=each, **options) for each in (name, copy))
    assert File(bytes(renamed)).opcodes == File(bytes(shipped)).opcodes
    wanted, got = (json.dumps(x.summary | {"bytes": 0, "seconds": 0}) for x in (shipped, renamed))
    assert got.replace("renamed", name) == wanted
    image = np.load(options["calibration"])["image"][:1]
    [slot] = renamed.summary["signatures"]["serving_default"]["outputs"]
    [y], [want] = renamed(image).values(), run_onnx(onnx.load(EXAMPLE), {"image": image})
    assert snr(real(y, slot), want) > 25
    wanted, got = shipped.check(), renamed.check()
    assert got.passed
    assert str(got).replace("renamed", name) == str(wanted)


def test_a_target_may_have_the_name_of_its_fallback(tmp_path):
    (tmp_path / "cpu.toml").write_text('fallback = "cpu"\n[[op]]\nnames = ["CONV_2D"]')
    (tmp_path / "npu.toml").write_text((tmp_path / "cpu.toml").read_text())
    twin, other = (
        tflconv.convert(EXAMPLE, target=tmp_path / name, **FIXED).summary["target"]["signatures"]
        for name in ("cpu.toml", "npu.toml")
    )
    runs, wanted = (plan["serving_default"]["partitions"] for plan in (twin, other))
    assert [(x["on_target"], x["ops"]) for x in runs] == [
        (x["device"] == "npu", x["ops"]) for x in wanted
    ]
    assert {run["on_target"] for run in runs} == {True, False}


def test_a_target_that_lists_its_ops_may_have_xnnpack(tmp_path):
    plain = tflconv.convert(EXAMPLE).summary["ops"]
    (tmp_path / "web.toml").write_text(f"xnnpack = true\n[[op]]\nnames = {list(plain)}")
    model = tflconv.convert(EXAMPLE, target=tmp_path / "web.toml")
    assert load_target(tmp_path / "web.toml").xnnpack
    assert model.summary["ops"] == plain


@pytest.mark.parametrize(
    ("head", "words"),
    [('runtime = "mikro"', "did you mean 'micro'"), ('runtime = "micro"', "add static = true")],
)
def test_a_bad_runtime_is_explained(tmp_path, head, words):
    (tmp_path / "npu.toml").write_text(f'{head}\n[[op]]\nnames = ["ADD"]')
    with pytest.raises(tflconv.ConversionError, match=words):
        load_target(tmp_path / "npu.toml")


def test_shipped_targets_need_no_detection_of_their_encoding():
    code = f"""if True:
        import sys
        from tflconv.legalize.targets.target import load_target
        for name in {list(SHIPPED)}: load_target(name)
        assert "chardet" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)

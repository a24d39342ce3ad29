import io
import json
import pickle
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

import tflconv
from tests.support import assert_close, assert_file_gives, normal
from tests.test_interface import convert

pytestmark = pytest.mark.xdist_group("torch")


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))

    def forward(self, features, gain=2, offset=None):
        scores = self.layers(features) * gain
        return {"scores": scores if offset is None else scores + offset, "best": scores.argmax(1)}


def scores_of(module, x, gain=2):
    return module.eval()(torch.from_numpy(x), gain)["scores"].detach().numpy()


def test_a_module_converts_with_an_open_batch(tmp_path, capfd):
    module, path = Tagger(), tmp_path / "tagger.tflite"
    model = tflconv.convert(module, (torch.ones(1, 3),), path, shape={"features": (None, 3)})
    assert module.training and path.exists() and capfd.readouterr() == ("", "")
    assert model.check()
    results = model(features=normal(5, 3))
    assert list(results) == ["scores", "best"] and "features: float32[batch, 3]" in repr(model)
    assert_close(results["scores"], scores_of(module, normal(5, 3)))

    with torch.no_grad():
        module.layers[0].bias += 1
    assert not model.check(), "the module itself is the reference, and not its export"


def test_examples_by_name_and_open_sizes_as_torch_spells_them():
    examples = {"offset": normal(2, 4), "gain": 3, "features": torch.ones(2, 3)}
    sizes = {"features": {0: "batch"}, "offset": {0: "batch"}}
    model = tflconv.convert(Tagger(), examples, dynamic_shapes=sizes, dim={"batch": 6})
    inputs = model.summary["signatures"]["serving_default"]["inputs"]
    assert {x["name"]: x["shape"] for x in inputs} == {"features": [6, 3], "offset": [6, 4]}
    x, offset = normal(6, 3), normal(6, 4)
    assert_close(model(features=x, offset=offset)["scores"], scores_of(Tagger(), x, 3) + offset)
    assert model.check()


@pytest.mark.parametrize(
    ("examples", "cause"),
    [(None, "traced on example inputs"), ({"x": 1}, "do not fit forward"), (normal(2, 9), "run")],
)
def test_wrong_examples_are_named(examples, cause):
    with pytest.raises(tflconv.ConversionError, match=cause):
        tflconv.convert(Tagger(), example_inputs=examples)


@pytest.fixture(scope="module")
def saved():
    sizes = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(Tagger().eval(), (torch.ones(2, 3),), dynamic_shapes=sizes)
    torch.export.save(program, file := io.BytesIO())
    return file.getvalue()


def test_the_command_takes_a_saved_program(saved, tmp_path):
    (path := tmp_path / "tagger.pt2").write_bytes(saved)
    result = convert(path, "--check", "--json")
    assert result.exit_code == 0, result.output
    outputs = json.loads(result.stdout)["signatures"]["serving_default"]["outputs"]
    assert [y["name"] for y in outputs] == ["scores", "best"]
    scores = scores_of(Tagger(), x := normal(5, 3))
    cases = [({"features": x}, [scores, scores.argmax(1)])]
    assert_file_gives(path.with_suffix(".tflite").read_bytes(), cases)
    with pytest.raises(tflconv.ConversionError, match="tagger"):
        tflconv.convert(path, path)


def edited(data, change):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return file.getvalue()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_no_pickle_is_opened(saved, tmp_path):
    trap = pickle.dumps(Trap(tmp_path / "sprung"))
    model = tflconv.convert(edited(saved, lambda name, data: trap if ".pt" in name else data))
    assert_close(model(normal(7, 3))["scores"], scores_of(Tagger(), normal(7, 3)))

    pickled = edited(saved, lambda _, data: data.replace(b'pickle": false', b'pickle": true'))
    with pytest.raises(tflconv.ConversionError, match="holds a pickle"):
        tflconv.convert(pickled)
    code = edited(saved, lambda _, data: data.replace(b"Symbol(", b"print("))
    with pytest.raises(tflconv.ConversionError, match="is code"):
        tflconv.convert(code)
    torch.save({"weights": np.ones(3), "trap": Trap(tmp_path / "sprung")}, tmp_path / "model.pt2")
    with pytest.raises(tflconv.ConversionError, match="checkpoint"):
        tflconv.convert(tmp_path / "model.pt2")
    assert not (tmp_path / "sprung").exists()

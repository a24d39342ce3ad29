"""The shape of the code base."""

import ast
import re
import tomllib
from functools import cache
from graphlib import TopologicalSorter

from tests.support import ROOT

#: A module belongs to the longest name that it starts with, and imports only from there and from
#: the lines above. Those on one line do not import each other.
LAYERS = [
    ["schema", "support"],
    ["ir"],
    ["formulas"],
    ["passes"],
    ["legalize.builtins"],
    ["legalize"],
    ["legalize.targets"],
    ["quant"],
    ["lowering"],
    ["frontends.inputs"],
    ["frontends.onnx", "frontends.stablehlo", "frontends.tflite", "frontends.torch"],
    ["frontends"],
    ["apps.notes", "apps.options"],
    ["export"],
    ["runtime"],
    ["quant.calibration"],
    ["language"],
    ["plugin"],
    ["options"],
    ["apps"],
    ["pipeline"],
    ["checking"],
    ["reports"],
    ["model"],
    ["api"],
    ["__init__"],
    ["cli"],
    ["__main__"],
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}


def source_files():
    """By dotted name below `tflconv`."""
    files = {}
    for folder in ("converter", "schema", "legalize", "quant"):
        for path in (ROOT / folder).rglob("*.py"):
            if path.resolve().is_relative_to((ROOT / folder).resolve()):
                parts = path.relative_to(ROOT).with_suffix("").parts
                files[".".join(parts[folder == "converter" :])] = path
    return files


@cache
def imports():
    """By module, ours that it imports: at its top, in a function or only for types."""
    files, found = source_files(), {}
    for module, path in files.items():
        names = []
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
        ours = {name.removeprefix("tflconv.") for name in names if name.startswith("tflconv.")}
        found[module] = ours & files.keys()
    return found


def part_of(module):
    return max((part for part in DEPTH if f"{module}.".startswith(f"{part}.")), key=len)


def test_imports_point_one_way():
    upward = [
        (module, other)
        for module, others in imports().items()
        for other in others
        if part_of(other) != part_of(module) and DEPTH[part_of(other)] >= DEPTH[part_of(module)]
    ]
    assert upward == []


def files_of_tests_with(pattern):
    paths = (ROOT / "tests").rglob("*.py")
    return {path.stem for path in paths if re.search(pattern, path.read_text(encoding="utf-8"))}


def test_only_its_own_tests_import_the_check():
    """The others judge values with `tests/support.py`, so that a lax check hides nothing."""
    importing = files_of_tests_with(r"tflconv(\.| import .*)checking")
    assert importing == {"test_check", "test_verdicts", "test_privacy"}


def test_no_test_skips_itself_for_want_of_a_package():
    """`require_tool` fails in CI, where pytest's own way would pass unseen."""
    assert not files_of_tests_with(r"\.importorskip\(")


def test_no_modules_import_each_other():
    modules = imports()
    assert len(list(TopologicalSorter(modules).static_order())) == len(modules)


def test_the_wheel_lists_every_package():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    found = {f"tflconv.{module}".rpartition(".")[0] for module in source_files()}
    assert found == set(settings["tool"]["setuptools"]["packages"])

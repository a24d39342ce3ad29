"""tflconv and its peers, each run as a whole process and measured."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import median
from typing import NamedTuple

import tflconv
from benchmarks.cases import Case

_HERE = Path(__file__).resolve().parent
#: What to install for each peer, and the Python that it needs.
PEERS = {
    "onnx2tf": ("onnx2tf==2.6.9", "python3.12"),
    "litert-converter": ("litert-converter==0.5.0", sys.executable),
}


class Conversion(NamedTuple):
    #: CPU time, user and system, of the process and its children.
    seconds: float
    peak_bytes: int
    #: Why there is no file.
    problem: str | None


def peer_of(case: Case) -> str:
    return "onnx2tf" if case.is_onnx else "litert-converter"


@cache
def environment(peer: str, folder: Path) -> Path:
    """The programs of the peer's environment, which is made if it is missing."""
    programs = folder.absolute() / "bin"
    if not folder.exists():
        requirement, python = PEERS[peer]
        try:
            subprocess.run([python, "-m", "venv", folder], check=True)
            subprocess.run([programs / "pip", "install", "-q", requirement], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            shutil.rmtree(folder, ignore_errors=True)
            sys.exit(f"{peer} cannot be installed ({error}); give its environment with --{peer}")
    _compile_bytecode(programs / "python", folder / "lib")
    return programs


@cache
def _compile_bytecode(python: Path | str, *folders: Path) -> None:
    subprocess.run([python, "-m", "compileall", "-qq", *folders], capture_output=True)


def measure(command: Sequence[str | Path], folder: Path, timeout: int) -> Conversion:
    """Runs in `folder`, with the command's neighbours on PATH."""
    log = folder / "log"
    meter = [sys.executable, "-IS", _HERE / "meter.py", str(timeout), log, *command]
    env = os.environ | {"PATH": f"{Path(command[0]).parent}{os.pathsep}{os.environ['PATH']}"}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    said = subprocess.check_output(meter, cwd=folder, env=env, stdin=subprocess.DEVNULL)
    status, seconds, peak = said.split()
    problem = None
    if int(status) == -9:
        problem = f"it was stopped, at the limit of {timeout} s or of memory"
    elif int(status):
        last = log.read_text(errors="replace").strip().splitlines()[-1:]
        problem = ": ".join([f"status {int(status)}", *last])[:160]
    return Conversion(float(seconds), int(peak), problem)


def _typical(runs: Sequence[Conversion]) -> Conversion:
    return runs[-1]._replace(seconds=median(run.seconds for run in runs))


def convert_ours(
    case: Case, output: Path, fixed: bool, timeout: int, repeats: int, flags: Sequence[str] = ()
) -> Conversion:
    package = Path(tflconv.__file__).parent
    _compile_bytecode(sys.executable, *(package / x for x in ("", "legalize", "quant", "schema")))
    command = [sys.executable, "-m", "tflconv", "convert", case.model, "-o", output, *flags]
    if fixed:
        command += [f"--shape={name}={sizes}" for name, sizes in _shapes(case).items()]
    output.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        return _typical([measure(command, Path(scratch), timeout) for _ in range(repeats)])


def _shapes(case: Case) -> dict[str, str]:
    return {name: ",".join(map(str, x.shape)) for name, x in case.feeds.items() if x.ndim}


def convert_peer(
    case: Case, output: Path, fixed: bool, timeout: int, repeats: int, programs: Path
) -> Conversion:
    """Leaves what it measured beside the file, for `stored_conversion`."""
    output.unlink(missing_ok=True)
    runs: list[Conversion] = []
    # A slow conversion is measured well enough once.
    while len(runs) < repeats and not any(run.problem or run.seconds > 2 for run in runs):
        with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
            if case.is_onnx:
                runs.append(_onnx2tf(case, output, fixed, timeout, programs, Path(scratch)))
            else:
                command = [programs / "python", "-I", _HERE / "stablehlo_peer.py", case.model]
                runs.append(measure([*command, output], Path(scratch), timeout))
    output.with_suffix(".json").write_text(json.dumps(_typical(runs)))
    return _typical(runs)


def stored_conversion(output: Path) -> Conversion | None:
    record = output.with_suffix(".json")
    return Conversion(*json.loads(record.read_text())) if record.exists() else None


def _onnx2tf(
    case: Case, output: Path, fixed: bool, timeout: int, programs: Path, scratch: Path
) -> Conversion:
    # It rewrites its input. External weights are named after their model by custom.
    for file in case.model.parent.glob(f"{case.model.name}*"):
        shutil.copyfile(file, scratch / file.name)
    command = [programs / "onnx2tf", "-i", case.model.name, "-o", "out", "-v", "error"]
    command += ["--tflite_backend", "flatbuffer_direct"]
    command += ["--keep_shape_absolutely_input_names", *case.feeds]
    if fixed:
        command += ["--overwrite_input_shape", *map(":".join, _shapes(case).items())]
    run = measure(command, scratch, timeout)
    written = scratch / "out" / f"{case.model.stem}_float32.tflite"
    if run.problem or not written.exists():
        return run._replace(problem=run.problem or "it wrote no file")
    written.replace(output)
    return run

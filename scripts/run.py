"""Run one of the project's commands from `.venv`, which is made and filled first if need be.

python3 scripts/run.py convert models/digits.onnx --check
python3 scripts/run.py pytest
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
SCRIPTS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
EXTRAS = {"convert": "check", "tflconv": "check", "pytest": "test"}


def install(extra: str) -> None:
    """Install the project, unless that was done for this `pyproject.toml` already."""
    stamp = ENVIRONMENT / f"installed-{extra}"
    settings = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == settings:
        return
    print(f"installing into {ENVIRONMENT} ...", file=sys.stderr)
    if not (ENVIRONMENT / "pyvenv.cfg").exists():
        venv.create(ENVIRONMENT, with_pip=True)
    pip = [str(SCRIPTS / "python"), "-m", "pip", "--disable-pip-version-check", "install"]
    if subprocess.call([*pip, "--quiet", "--editable", f"{ROOT}[{extra}]"]):
        sys.exit("the installation failed")
    stamp.write_text(settings)


def main() -> int:
    if len(sys.argv) < 2 or sys.argv[1] not in EXTRAS:
        sys.exit(f"usage: run.py {{{','.join(EXTRAS)}}} [ARGUMENTS]")
    command, *arguments = sys.argv[1:]
    install(EXTRAS[command])
    return subprocess.call([str(SCRIPTS / command), *arguments])


if __name__ == "__main__":
    sys.exit(main())

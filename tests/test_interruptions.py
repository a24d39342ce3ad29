"""Full disks, signals, and conversions that run at the same time."""

import gc
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

import pytest

import tflconv
from tests.support import EXAMPLE, ROOT, onnx_model
from tflconv import plugin

#: The command, with a mishap in the middle of writing.
COMMAND = """
import os, resource, signal
from tflconv import cli, pipeline

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
write = pipeline.write_model
pipeline.write_model = lambda tables, file, advance: write(tables, file, lambda size: {})
cli.convert_main()
"""
MISHAPS = {
    "full": ("resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))", 1),
    "ctrl-c": ("os.kill(os.getpid(), signal.SIGINT)", 130),
    "kill": ("os.kill(os.getpid(), signal.SIGTERM)", 143),
    "hang-up": ("os.kill(os.getpid(), signal.SIGHUP)", 129),
    "kill-9": ("os.kill(os.getpid(), signal.SIGKILL)", -9),
}


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals and limits")
@pytest.mark.parametrize("name", MISHAPS)
def test_a_mishap_leaves_the_old_output(tmp_path, name):
    (mishap, status), output = MISHAPS[name], tmp_path / "m.tflite"
    output.write_bytes(b"old")
    command = [sys.executable, "-B", "-c", COMMAND.format(mishap), EXAMPLE, "-o", output]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, output.read_bytes()) == (status, b"old")
    assert "has room" in result.stderr if name == "full" else not result.stderr
    assert name == "kill-9" or os.listdir(tmp_path) == ["m.tflite"]


#: A plugin that starts a draft, says that it has, and hangs.
HANGING = """
import pathlib, time
from tflconv.support.files import saving

with saving(pathlib.Path("m.tflite")), open("started", "w") as started:
    print(file=started, flush=True)
    time.sleep(60)
"""


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="needs POSIX signals")
def test_a_hang_up_ends_a_projects_conversions_and_their_drafts(tmp_path):
    (tmp_path / "hang.py").write_text(HANGING)
    (tmp_path / "tflconv.toml").write_text(f"[[model]]\nsource = '{EXAMPLE}'\nplugin = 'hang.py'")
    os.mkfifo(tmp_path / "started")
    command = [sys.executable, "-B", "-m", "tflconv", "ci", tmp_path]
    hears = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    with subprocess.Popen(command, preexec_fn=hears) as ci, open(tmp_path / "started") as started:
        started.readline()
        ci.send_signal(signal.SIGHUP)
        assert ci.wait(30) == 129
        assert started.read() == ""  # the conversion has closed its end
    assert sorted(os.listdir(tmp_path)) == ["hang.py", "started", "tflconv.toml"]


def test_a_private_output_stays_private(tmp_path):
    (output := tmp_path / "m.tflite").touch(0o600)
    before = output.stat().st_mode
    tflconv.convert(EXAMPLE, output)
    assert output.stat().st_mode == before


def test_overlapping_conversions_restore_the_garbage_collector():
    """The first to start is the first to end."""
    first_runs, second_runs, first_ended = Event(), Event(), Event()

    def convert(runs, awaited):
        rule = plugin.rule("Neg")(lambda x: [runs.set(), awaited.wait(60), x][-1])
        tflconv.convert(onnx_model("(float[1] x) => (y) { y = Neg(x) }"), rules=[rule])

    original = gc.get_threshold()
    gc.set_threshold(701)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(convert, first_runs, second_runs)
        first_runs.wait(60)
        second = pool.submit(convert, second_runs, first_ended)
        first.result()
        first_ended.set()
        second.result()
    after = gc.get_threshold()[0]
    gc.set_threshold(*original)
    assert after == 701


#: In a new process, so that the threads also race to import modules and to fill caches.
THREADS = """
import sys, concurrent.futures, tflconv

def convert(job):
    model = tflconv.convert(job[0], **job[1])
    return bytes(model), model.summary["warnings"]

options = [{}, {"unroll": True}, {"quantize": "int8-dynamic"}]
jobs = [(path, options[i % 3]) for i, path in enumerate(sys.argv[1:] * 2)]
sys.setswitchinterval(1e-5)
with concurrent.futures.ThreadPoolExecutor(8) as pool:
    together = list(pool.map(convert, jobs))
assert together == list(map(convert, jobs))
"""


def test_threads_give_the_same_bytes_as_one_alone(tmp_path):
    from tests.fuzz.seeds import onnx_seeds
    from tests.test_stablehlo_text import PROGRAM

    doubles = onnx_model("(double[2,2] x) => (y) { d = Det(x) y = Sin(d) }").SerializeToString()
    files = [PROGRAM.encode(), bytes(tflconv.convert(EXAMPLE)), doubles, *onnx_seeds(False)[:7]]
    for index, data in enumerate(files):
        (tmp_path / str(index)).write_bytes(data)
    subprocess.run([sys.executable, "-c", THREADS, *tmp_path.iterdir()], check=True, cwd=ROOT)

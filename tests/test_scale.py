"""Large models: constants stream, work grows linearly, and start-up is lean. Nothing is timed."""

import cProfile
import io
import mmap
import random
import runpy
import subprocess
import sys
import tracemalloc
from functools import wraps
from inspect import signature

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import tflconv
from tests.support import ROOT
from tflconv.cli.applications import for_typer
from tflconv.cli.convert import convert_command
from tflconv.cli.shortcut import plain_arguments
from tflconv.export.encoding import blob_of
from tflconv.ir import build, pages, streaming
from tflconv.ir.constants import const, decoded, evaluate, fold
from tflconv.ir.narrow import packed_constant
from tflconv.ir.node import Const
from tflconv.ir.ops.movement import Reverse
from tflconv.ir.types import Type, bf16, f16, f32, i4, u8
from tflconv.support import progress

FAMILIES = runpy.run_path(str(ROOT / "benchmarks/scale.py"))["FAMILIES"]


def random_leaf(rng, shape):
    data = np.random.default_rng(rng.getrandbits(32))
    declared = Type(rng.choice([f32, bf16, i4, u8]), shape)
    if declared.dtype is bf16:
        leaf = packed_constant(data.integers(15000, 17000, declared.size, np.uint16), 16, declared)
    elif declared.dtype is i4:
        leaf = packed_constant(data.integers(0, 256, -(-declared.size // 2), np.uint8), 4, declared)
    elif declared.dtype is u8:
        leaf = decoded(
            lambda codes: codes[::2] ^ codes[1::2], data.integers(0, 9, (*shape, 2), np.uint8), u8
        )
    else:
        leaf = const(data.integers(-9, 9, shape), f32)
    return build.cast(leaf, f32)


def random_step(rng, x):
    axis = rng.randrange(x.rank)
    size = x.shape[axis]
    factor = rng.choice([n for n in (1, 2, 3, 4, 5, 7) if x.type.size % n == 0])
    steps = [
        lambda: build.transpose(x, rng.sample(range(x.rank), x.rank)),
        lambda: build.reshape(x, rng.choice([(factor, -1), (-1, 1, factor), (-1,)])),
        lambda: build.reshape(x, (*x.shape[:axis], -1)),
        lambda: build.concat([x, random_leaf(rng, x.shape), x], axis),
        lambda: build.narrow(x, axis, size // 4, size - size // 3),
        lambda: build.narrow(x, axis, 0, (size + 1) // 2, 2),
        lambda: build.broadcast_to(x, (2, *x.shape)),
        lambda: build.pad(x, [axis], [1], [2], 5),
        lambda: x * build.along(random_leaf(rng, (size,)), axis, x.rank),
        lambda: x - build.reduce(build.Sum, build.cast(x > 0, f32), [axis]),
        lambda: build.cast(build.cast(build.clip(x, -99, 99), f16), f32),
        lambda: Reverse(x, axis),
    ]
    return fold(rng.choice(steps)())


def test_blocks_add_up_to_the_whole_constant(monkeypatch):
    monkeypatch.setattr(streaming, "BLOCK", 50)
    monkeypatch.setattr(pages, "STRIDE_BYTES", 2000)
    for seed in range(300):
        rng = random.Random(seed)
        x = random_leaf(rng, rng.choice([(36, 70), (5, 21, 15), (6, 1, 20, 14), (2100,)]))
        for _ in range(rng.randrange(5)):
            x = random_step(rng, x)
        streamed = np.concatenate(list(streaming.blocks_of(x)))
        np.testing.assert_array_equal(streamed, evaluate(x).ravel(), f"seed {seed}", strict=True)


def test_packed_elements_continue_across_blocks(monkeypatch):
    codes = np.random.default_rng(0).integers(-8, 8, (61, 37), np.int8)
    whole = b"".join(blob_of(Const(codes, i4))[1].chunks())
    monkeypatch.setattr(streaming, "BLOCK", 50)
    assert b"".join(blob_of(Const(codes, i4))[1].chunks()) == whole
    assert len(whole) == (codes.size + 1) // 2


def test_a_scaled_transpose_is_never_whole_in_memory():
    weights = np.random.default_rng(0).random((4096, 4096), np.float32)
    scale = np.arange(4096, dtype=np.float32)[:, None]
    x = fold(build.transpose(const(weights), (1, 0)) * const(scale))
    tracemalloc.start()
    try:
        ends = [block[-1] for block in streaming.blocks_of(x)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < weights.nbytes / 3
    np.testing.assert_array_equal(ends, (weights[-1] * scale[:, 0])[255::256])


def test_releasing_pages_loses_nothing(tmp_path):
    (path := tmp_path / "data").write_bytes(bytes([7]) * 10_000)
    with path.open("rb") as file:
        shared, private = (
            np.frombuffer(mmap.mmap(file.fileno(), 0, access=access), np.uint8)
            for access in (mmap.ACCESS_READ, mmap.ACCESS_COPY)
        )
    private[:] = 8
    pages.release(shared[5000:]), pages.release(private)
    assert (set(shared), set(private)) == ({7}, {8})


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal_and_after_a_second(monkeypatch, is_terminal):
    stream, now = io.StringIO(), [0.0]
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    for _ in progress.progress(range(4), "working"):
        now[0] += 0.4
    shown = stream.getvalue().split("\r")[1::2]
    assert [line.split()[-1:] for line in shown] == [["75%"], ["100%"], []] * is_terminal


@pytest.mark.parametrize(
    "line",
    [
        "",
        "--help",
        "m --version",
        "m -o",
        "m --json=1",
        "m --dim=",
        "m -ofile",
        "m --nonsense",
        "-- m",
    ],
)
def test_typer_reads_all_but_plain_command_lines(line):
    assert plain_arguments(convert_command, line.split()) is None


@pytest.mark.parametrize(
    "line", ["m", "a=m b=n -o x --output y", "--dim n=1 m --dim=k=2 --unroll --json", "m -o -x"]
)
def test_plain_command_lines_mean_what_they_mean_to_typer(line):
    seen = {}
    application = typer.Typer()
    application.command()(for_typer(wraps(convert_command)(lambda **given: seen.update(given))))
    assert CliRunner().invoke(application, line.split()).exit_code == 0
    bound = signature(convert_command).bind(**plain_arguments(convert_command, line.split()))
    bound.apply_defaults()
    assert bound.arguments == seen


@pytest.mark.parametrize("family", FAMILIES)
def test_work_grows_linearly_and_depth_needs_no_recursion(tmp_path, family):
    calls = []
    for count in (20, 200, 1200):  # the first imports what the others need
        FAMILIES[family](tmp_path, count)
        with cProfile.Profile() as profile:
            tflconv.convert(tmp_path / "m")
        calls.append(sum(entry.callcount for entry in profile.getstats()))
    assert calls[2] < 6.3 * calls[1]


def test_a_plain_conversion_imports_nothing_heavy(tmp_path):
    words = ["convert", ROOT / "models/digits.onnx", "-o", tmp_path / "out.tflite", "--json"]
    command = [sys.executable, "-X", "importtime", "-m", "tflconv", *words]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip() for line in log.splitlines()}
    heavy = {"onnx", "onnxruntime", "ai_edge_litert", "jax", "rich"}
    assert "numpy" in imported
    assert not imported & (heavy if sys.platform == "win32" else heavy | {"typer"})

"""A short, seeded run of the fuzzers' mutations, without atheris."""

import random

import pytest

from tests.fuzz.harness import converts
from tests.fuzz.mutations import damaged
from tests.fuzz.seeds import FORMATS, seeds

RUNS = 400


@pytest.mark.parametrize("format", FORMATS)
def test_a_damaged_file_converts_or_is_refused(tmp_path, format):
    files, chance, output = seeds(format), random.Random(0), tmp_path / "m.tflite"
    mutants = (damaged(format, chance.choice(files), chance) for _ in range(RUNS))
    assert RUNS // 10 < sum(converts(data, output) for data in mutants) < RUNS

"""What a check adds for Qualcomm's NPU: a run in its emulator, where that is installed."""

from collections.abc import Callable, Iterable, Sequence

from tflconv.checking.compare import Run
from tflconv.checking.judging import judge_noise
from tflconv.checking.pairing import FileUnderTest, Pairing
from tflconv.checking.precision import Bar
from tflconv.checking.side_by_side import Observation, SideBySide
from tflconv.legalize.targets.report import Plan
from tflconv.runtime.devices import why_not_loaded
from tflconv.runtime.hexagon_runner import Hexagon
from tflconv.runtime.process import RunError

#: Every result is rounded to float16. An overflow leaves far less than this.
_IN_FLOAT16 = Bar(expected_db=30, least_db=15, noise=2.0**-10)
_TITLE = Hexagon.title


def emulate(
    subject: FileUnderTest,
    plan: Plan,
    pairings: Sequence[Pairing],
    observations: Callable[[SideBySide, Pairing], Iterable[Observation]],
) -> tuple[list[Run], list[str]]:
    """Runs and notes. Only ordinary inputs are tried, as large ones overflow in any file."""
    is_whole = plan["fully_accelerated"]
    if cause := why_not_loaded(Hexagon) if is_whole else "it cannot run ops that fall back":
        return [], [f"checked on the CPU, and not in {_TITLE}: {cause}"]
    runs = []
    with SideBySide(subject._replace(runner=Hexagon)) as both:
        for pairing in pairings:
            bar = min(pairing.bar or _IN_FLOAT16, _IN_FLOAT16)
            try:
                (outputs, _), _ = judge_noise(both, pairing, observations(both, pairing), bar)
                runs.append(Run(both.input_shapes, outputs, None, pairing.key, _TITLE))
            except RunError as error:
                runs.append(Run(both.input_shapes, [], str(error), pairing.key, _TITLE))
    return runs, [f"checked on the CPU, and in {_TITLE}"]

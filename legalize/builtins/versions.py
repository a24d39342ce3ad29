"""What one use of a builtin needs: the version to write, and a release that computes it rightly."""

from collections.abc import Sequence
from typing import TypeVar

from tflconv.legalize.builtins.imported import Imported
from tflconv.legalize.builtins.op import Builtin
from tflconv.legalize.builtins.registry import spec_of
from tflconv.legalize.builtins.releases import OLDEST, Release, gate_from
from tflconv.legalize.builtins.spec import Fault, Version
from tflconv.legalize.builtins.uses import Use

_Fact = TypeVar("_Fact", Version, Fault)


def first_version(code: str) -> Version:
    return spec_of(code).versions[0]


def runtime_of(code: str, version: int) -> tuple[Release, bool]:
    """The first runtime that has this version, and whether that is known or only a lower bound."""
    versions = spec_of(code).versions
    nearest = max((each.op for each in versions if each.op <= version), default=None)
    runtime = min((each.runtime for each in versions if each.op == nearest), default=OLDEST)
    return runtime, any(each.op >= version for each in versions)


def _holding(facts: Sequence[_Fact], op: Builtin) -> list[_Fact]:
    if not (facts and (operands := [x for x in op.inputs if x])):
        return [fact for fact in facts if not fact.when]
    last = len(operands) - 1
    use = Use(op, operands[min(spec_of(op.code).data, last)], operands[min(1, last)])
    return [fact for fact in facts if all(holds(use) for holds in fact.when)]


def faults_of(op: Builtin) -> list[Fault]:
    return _holding(spec_of(op.code).faults, op)


def version_of(op: Builtin) -> Version:
    """An op of a `.tflite` source has at least the version that it had there.

    A fault counts unless a later pass has a form that avoids it.
    """
    versions = _holding(spec_of(op.code).versions, op)
    if isinstance(op, Imported):
        versions.append(Version(op.record.version, runtime_of(op.code, op.record.version)[0]))
    mended = (gate_from(f.mended_in) for f in faults_of(op) if f.mended_in and not f.forms)
    return Version(max(v.op for v in versions), max([*(v.runtime for v in versions), *mended]))

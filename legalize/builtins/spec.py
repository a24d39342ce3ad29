"""The record of a builtin. A module for each family declares them, and `registry` finds them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from tflconv.ir import types
from tflconv.ir.node import Value
from tflconv.ir.types import DType
from tflconv.legalize.builtins.op import Builtin
from tflconv.legalize.builtins.quantized import Constraint
from tflconv.legalize.builtins.releases import Release, parse_release
from tflconv.legalize.builtins.uses import Predicate, is_int8, is_int16


class Version(NamedTuple):
    """The number to write, and the first release that computes the use rightly.

    Neither follows from the other: kernels gain uses with no new version.
    """

    op: int
    runtime: Release
    #: It applies to a use for which all of these hold.
    when: tuple[Predicate, ...] = ()


#: Another way to write an op, or None if it does not apply.
Form = Callable[[Builtin], Value | None]


class Fault(NamedTuple):
    """A use on which some releases load the file, and then give wrong values or crash."""

    #: None if no release is known to be free of it.
    mended_in: Release | None
    when: tuple[Predicate, ...]
    #: Ways around it, best first. Without one, the file is made to need `mended_in`.
    forms: tuple[Form, ...]


class Spec(NamedTuple):
    #: The first applies to every use. The highest number and release that apply are written.
    versions: tuple[Version, ...] = ()
    faults: tuple[Fault, ...] = ()
    #: The name of its options' table.
    options: str | None = None
    #: Those of unquantized data that it computes rightly, with XNNPACK and without.
    dtypes: tuple[DType, ...] = ()
    max_rank: int | None = None
    quantized: Constraint | None = None
    #: Which operand is the data, and which decide the size of the result.
    data: int = 0
    sizing: tuple[int, ...] = ()
    #: What passes take for granted of its operands, and so a `.tflite` source must meet.
    min_operands: int = 1
    operand_count: int | None = None
    weight_rank: int | None = None

    #: XNNPACK takes its usual uses in every release of LiteRT.
    in_xnnpack: bool = False
    #: It sums the products of two operands.
    is_product: bool = False
    is_commutative: bool = False
    has_window: bool = False
    needs_equal_shapes: bool = False
    fuses_activation: bool = False
    #: Whether a clamp, or a factor for each channel, may move from one side of it to the other.
    passes_clamps: bool = False
    passes_scales: bool = False
    #: It reads only as much of its data as it writes.
    reads_part: bool = False
    #: Given constants, it only unpacks weights for the next op.
    unpacks: bool = False
    #: Its order matters, though no tensor says so.
    has_effect: bool = False
    #: The runtime keeps such ops in their order when it partitions a graph.
    is_barrier: bool = False
    #: Its result may share its operand's memory.
    is_view: bool = False
    #: How many of its first operands it may write over.
    in_place: int = 0

    #: Given a batch of 0, XNNPACK leaves the other sizes of its result uninitialized.
    needs_batch: bool = False
    #: The axes of its first operand on which a size of 0 makes it fail or crash.
    fragile_axes: Callable[[Builtin], Iterable[int]] | None = None
    #: Likewise, but only in releases before LiteRT 1.3.
    once_fragile_axes: Callable[[Builtin], Iterable[int]] = lambda op: ()
    #: The result for no floats, where the built-in kernel gives the largest finite one.
    of_nothing: float | None = None


DECLARED: dict[str, Spec] = {}


def _release(text: str) -> Release:
    release = parse_release(text)
    assert release, f"{text} is no release"
    return release


def version(number: int, release: str, *when: Predicate) -> Version:
    return Version(number, _release(release), when)


def fault(*when: Predicate, until: str | None = None, use: Iterable[Form] = ()) -> Fault:
    return Fault(_release(until) if until else None, when, tuple(use))


class declare:
    """`declare("CODE OTHER_CODE", **fields_of_spec).since(...)` records builtins.

    One that states no `dtypes` is only kept from a `.tflite` source. The options' table of any
    other is named after it, unless it states `options`.
    """

    def __init__(self, codes: str, **facts: Any) -> None:
        self._codes, self._facts = codes.split(), facts

    def since(
        self,
        release: str,
        *later: Version | Fault,
        foreign: Mapping[int, str] = {},
        number: int = 1,
    ) -> None:
        """`foreign` versions, by number, are only kept where a `.tflite` source has them."""
        kept = [version(*each, lambda _: False) for each in foreign.items()]
        versions = (version(number, release), *(x for x in later if isinstance(x, Version)), *kept)
        faults = tuple(x for x in later if isinstance(x, Fault))
        for code in self._codes:
            assert code not in DECLARED, f"{code} has two records"
            table = code.title().replace("_", "") + "Options" if "dtypes" in self._facts else None
            DECLARED[code] = Spec(versions, faults, table)._replace(**self._facts)


# ---- What many records share -----------------------------------------------------------------

FLOAT = (types.f32,)
BOOL = (types.boolean,)
NUMBER32 = (*FLOAT, types.i32)
NUMBER = (*NUMBER32, types.i64)
MOVABLE = (*NUMBER, types.i8, types.u8, types.i16)
CASTABLE = (*MOVABLE, *BOOL, types.u16, types.u32, types.f16, types.bf16, types.f64, types.c64)
ANY = (*CASTABLE, types.u64)

#: Most kernels got int8 in this one step.
INT8 = version(2, "1.14", is_int8)
#: And many got int16 in this.
INT16 = version(3, "2.3", is_int16)

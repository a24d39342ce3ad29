"""The shapes of a model's inputs: what it declares, and what the user fixes."""

from collections.abc import Callable, Mapping, Sequence
from operator import index
from typing import Any, NamedTuple

from tflconv.ir.dims import MAX_SIZE, Dim, Dims, fresh, is_static, static
from tflconv.ir.input_values import constants_of
from tflconv.support.diagnostics import Unsupported, bad_option, suggestion

#: Numbers, names, and "" for sizes without a name; None if even the rank is open.
DeclaredShape = Sequence[int | str] | None
Inputs = Sequence[tuple[str, DeclaredShape]]


class InputSizes(NamedTuple):
    shapes: Mapping[str, Sequence[int | None]]
    dims: Mapping[str, int]
    #: Stands in for `check_names` where the names may belong to another source.
    check: Callable[[Inputs], None] | None = None
    #: For the first axis of a matrix or of images, if nothing else fixes it.
    batch: int | None = None
    #: The values of some inputs, which an importer may fold; see `constants_of`.
    constants: Mapping[str, Any] = {}

    def overridden_by(self, other: "InputSizes") -> "InputSizes":
        shapes, dims = {**self.shapes, **other.shapes}, {**self.dims, **other.dims}
        return InputSizes(shapes, dims, batch=self.batch, constants=self.constants)

    def for_signature(self, key: str) -> "InputSizes":
        return self._replace(constants=constants_of(self.constants, key))

    def check_names(self, declared: Mapping[str, DeclaredShape] | Inputs) -> None:
        pairs = list(declared.items() if isinstance(declared, Mapping) else declared)
        if self.check:
            return self.check(pairs)
        inputs = dict(pairs)
        for name in self.shapes:
            if name not in inputs:
                cause = f"--shape: the model has no input named '{name}'"
                raise bad_option(cause, suggestion(name, inputs))
        sizes = (size for _, shape in pairs for size in shape or ())
        names = dict.fromkeys(size for size in sizes if size and isinstance(size, str))
        for name in self.dims:
            if name not in names:
                cause = f"--dim: no input has a dimension named '{name}'"
                raise bad_option(cause, suggestion(name, names))
        return None

    def shape_of(self, name: str, declared: DeclaredShape) -> Dims:
        given = self.shapes.get(name)
        if declared is None and given is None:
            raise Unsupported(
                "its rank is not declared", f"give its shape, as in --shape {name}=1,3,?,?"
            )
        declared = [""] * len(given or ()) if declared is None else declared
        given = [None] * len(declared) if given is None else given
        stated = [self.dims.get(size, size) if isinstance(size, str) else size for size in declared]
        if len(given) != len(stated) or any(
            isinstance(old, int) and new not in (None, old)
            for old, new in zip(stated, given, strict=True)
        ):
            shown = ", ".join(str(size) or "?" for size in stated)
            raise bad_option(
                f"--shape: {list(given)} does not fit '{name}', which is [{shown}]",
                "list sizes in the source's order; to change a fixed one, export the model again",
            )
        if self.batch and len(stated) in (2, 4) and isinstance(stated[0], str):
            stated[0] = self.batch
        return tuple(
            _dim(old if new is None else new) for old, new in zip(stated, given, strict=True)
        )


def input_sizes(shapes: Mapping[str, Sequence[int | None]], dims: Mapping[str, int]) -> InputSizes:
    def checked(name: str, size: Any) -> int:
        if not hasattr(size, "__index__") or not 0 <= index(size) <= MAX_SIZE:
            raise bad_option(
                f"{size!r} is not a size for '{name}'", "sizes are whole numbers from 0"
            )
        return index(size)

    return InputSizes(
        {k: [None if n in (None, -1) else checked(k, n) for n in v] for k, v in shapes.items()},
        {name: checked(name, size) for name, size in dims.items()},
    )


def _dim(size: int | str) -> Dim:
    """Each axis has its own symbol: exporters reuse names for sizes that differ at run time."""
    return fresh(size) if isinstance(size, str) else within_32_bits(size)


def within_32_bits(size: int) -> int:
    if size > MAX_SIZE:
        raise Unsupported(f"it has a size of {size}, and LiteRT's are 32-bit", "use a smaller size")
    return size


def fixed(dims: Dims, what: str) -> tuple[int, ...]:
    """For sizes that a lowering cannot leave open. `what` is their name, in the plural."""
    if not is_static(dims):
        raise Unsupported(f"its {what} are not known until run time", "fix the sizes with --shape")
    return static(dims)

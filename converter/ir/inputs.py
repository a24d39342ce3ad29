"""The shapes of a model's inputs: what it declares, and what the user fixes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tflconv.ir.diagnostics import Unsupported, bad_option, suggestion
from tflconv.ir.dims import MAX_SIZE, Dim, Dims, fresh

#: Numbers, names, and "" for sizes without a name; None if even the rank is open.
DeclaredShape = Sequence[int | str] | None


class InputSizes(NamedTuple):
    shapes: Mapping[str, Sequence[int | None]]
    dims: Mapping[str, int]

    def check_names(self, inputs: Mapping[str, DeclaredShape]) -> None:
        for name in self.shapes:
            if name not in inputs:
                cause = f"--shape: the model has no input named '{name}'"
                raise bad_option(cause, suggestion(name, inputs))
        sizes = (size for shape in inputs.values() for size in shape or ())
        names = dict.fromkeys(size for size in sizes if size and isinstance(size, str))
        for name in self.dims:
            if name not in names:
                cause = f"--dim: no input has a dimension named '{name}'"
                raise bad_option(cause, suggestion(name, names))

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
                "only open sizes can be set; export the model again to change a fixed one",
            )
        return tuple(
            _dim(old if new is None else new) for old, new in zip(stated, given, strict=True)
        )


def _dim(size: int | str) -> Dim:
    """Each axis has its own symbol: exporters reuse names for sizes that differ at run time."""
    if isinstance(size, str):
        return fresh(size)
    if size > MAX_SIZE:
        raise Unsupported(f"it has a size of {size}, and LiteRT's are 32-bit", "use a smaller size")
    return size

"""`--from`, `--to` and `--max-detections` edit the source, so the check sees the same model."""

from collections.abc import Sequence
from contextlib import suppress

from tflconv.frontends.inputs import Inputs, InputSizes
from tflconv.frontends.onnx.wire import WireError
from tflconv.frontends.sources import Source, not_for_tflite
from tflconv.support.diagnostics import bad_option, refusing

MAX_DETECTIONS = 4096


def edit_sources(
    sources: dict[str, Source],
    sizes: InputSizes,
    starts: Sequence[str],
    ends: Sequence[str],
    detections: int | None,
) -> tuple[dict[str, Source], InputSizes]:
    """The edited source, and the sizes without those of inputs that the cut has removed."""
    flag = "--from" if starts else "--to" if ends else "--max-detections"
    if len(sources) > 1:
        raise bad_option(f"{flag} applies to one model", "convert each model by itself")
    [(key, source)] = sources.items()
    if source.is_tflite:
        raise not_for_tflite(flag)
    if detections is not None:
        if source.is_stablehlo:
            cause = "--max-detections: StableHLO has no NonMaxSuppression"
            raise bad_option(cause, "leave the option out")
        if not isinstance(detections, int) or not 1 <= detections <= MAX_DETECTIONS:
            cause = f"--max-detections: {detections!r} is out of range"
            raise bad_option(cause, f"give a whole number from 1 to {MAX_DETECTIONS}")
    starts, ends = list(dict.fromkeys(starts)), list(dict.fromkeys(ends))
    old = names_in(source)
    with refusing():
        data = _edited(source, sizes, starts, ends, detections)
    source = source._replace(data=data, is_edited=True, reference=None)
    gone = old - names_in(source)
    shapes = {name: shape for name, shape in sizes.shapes.items() if name not in gone}
    dims = {name: size for name, size in sizes.dims.items() if name not in gone}
    return {key: source}, InputSizes(shapes, dims)


def _edited(
    source: Source,
    sizes: InputSizes,
    starts: Sequence[str],
    ends: Sequence[str],
    detections: int | None,
) -> memoryview:
    if source.is_stablehlo:
        from tflconv.frontends.stablehlo.cutting import cut

        return cut(source.data, starts, ends)
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    from tflconv.frontends.onnx import editing
    from tflconv.frontends.onnx.detections import fix_detections
    from tflconv.frontends.onnx.load import unreadable

    data, folder = source.data, source.path and source.path.parent
    try:
        data = editing.cut(data, folder, starts, ends, sizes) if starts or ends else data
        return fix_detections(data, folder, sizes, detections) if detections else data
    except (WireError, DecodeError) as error:
        raise unreadable(error) from None


class _Declared(Exception):
    """Ends loading as soon as the inputs are known."""


def names_in(source: Source) -> set[str]:
    """What `--shape` and `--dim` may name."""
    names: set[str] = set()

    def note(inputs: Inputs) -> None:
        names.update(str(each) for name, shape in inputs for each in (name, *(shape or ())))
        raise _Declared

    with suppress(_Declared):
        source.load(InputSizes({}, {}, note))
    return names

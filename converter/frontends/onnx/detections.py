"""Give each NonMaxSuppression of an ONNX file a fixed number of rows."""

from collections.abc import Sequence
from pathlib import Path

import onnx
from onnx import helper

from tflconv.frontends.inputs import InputSizes
from tflconv.frontends.onnx.editing import extracted
from tflconv.frontends.onnx.load import load_onnx
from tflconv.frontends.onnx.ops.searching import OWN_DOMAIN
from tflconv.frontends.onnx.proto import Node, parse_model
from tflconv.frontends.onnx.schedule import live_nodes, reads
from tflconv.ir.analysis.rows import first_to_mix_rows
from tflconv.ir.dims import symbols_in
from tflconv.ir.function import DEFAULT_SIGNATURE
from tflconv.support.diagnostics import (
    ConversionError,
    Location,
    Unsupported,
    bad_option,
    collecting_warnings,
    warn,
)

#: What `fixed_suppression` computes, for other runtimes. The converter has its own formula.
_FIXED_SUPPRESSION = """
<domain: "{domain}", opset_import: ["" : {opset}]>
FixedSuppression <center_point_box, rows> (boxes, scores, most, overlap, least) => (result) {{
    found = NonMaxSuppression<center_point_box: int = @center_point_box>(
        boxes, scores, most, overlap, least)
    zero = Constant<value = int64 {{0}}>()
    one = Constant<value = int64 {{1}}>()
    two = Constant<value = int64 {{2}}>()
    count = Constant<value = int64[1] {{{rows}}}>()
    table = Constant<value = int64[2] {{{rows}, 3}}>()
    flat = Constant<value = int64[1] {{-1}}>()
    sizes = Shape(scores)
    classes = Gather(sizes, one)
    length = Gather(sizes, two)
    batch = Gather<axis = 1>(found, zero)
    label = Gather<axis = 1>(found, one)
    box = Gather<axis = 1>(found, two)
    first_pair = Mul(batch, classes)
    pair = Add(first_pair, label)
    first_box = Mul(pair, length)
    position = Add(first_box, box)
    all_scores = Reshape(scores, flat)
    lowest = Constant<value = float {{-3.4028235e38}}>()
    raw_scores = Gather(all_scores, position)
    found_scores = Max(raw_scores, lowest)
    no_scores = ConstantOfShape<value = float[1] {{-3.4028235e38}}>(count)
    no_rows = ConstantOfShape<value = int64[1] {{-1}}>(table)
    padded_scores = Concat<axis = 0>(found_scores, no_scores)
    padded = Concat<axis = 0>(found, no_rows)
    best_scores, best = TopK(padded_scores, count)
    numbers = Cast<to = 1>(best)
    negated = Neg(numbers)
    ordered, order = TopK(negated, count)
    chosen = Gather(best, order)
    result = Gather(padded, chosen)
}}"""


def fix_detections(
    data: memoryview, folder: Path | None, sizes: InputSizes, rows: int
) -> memoryview:
    """Each NonMaxSuppression gives `rows` rows, and is an output, so that its padding shows."""
    graph, opsets, _ = parse_model(data)
    outputs = [y.name for y in graph.outputs]
    live = live_nodes(graph.nodes, outputs)
    suppressions = [n for n in live if (n.domain, n.op) == ("", "NonMaxSuppression")]
    found = {y for node in suppressions for y in node.outputs}
    if not found:
        cause = "--max-detections: the outputs depend on no NonMaxSuppression of the main graph"
        raise bad_option(cause, "leave the option out")
    used = {name for node in live for name in reads(node)}
    if found & used:
        _require_rows_apart(data, folder, sizes, suppressions)
    model = onnx.load_model_from_string(bytes(data))
    for node in model.graph.node:
        for name in found.intersection(node.output):
            node.domain, node.op_type = OWN_DOMAIN, "FixedSuppression"
            if not node.attribute:
                node.attribute.append(helper.make_attribute("center_point_box", 0))
            node.attribute.append(helper.make_attribute("rows", rows))
            if name not in outputs:
                model.graph.output.add().name = name
            if name in used:
                warn(f"outputs have a row for each of '{name}': skip those where it holds -1")
    text = _FIXED_SUPPRESSION.format(domain=OWN_DOMAIN, opset=opsets.get("", 1), rows=rows)
    model.functions.append(onnx.parser.parse_function(text))
    model.opset_import.append(helper.make_opsetid(OWN_DOMAIN, 1))
    model.ir_version = max(model.ir_version, 8)  # the first with functions
    return memoryview(model.SerializeToString())


def _require_rows_apart(
    data: memoryview, folder: Path | None, sizes: InputSizes, suppressions: Sequence[Node]
) -> None:
    """Refuse a model in which padding would change what the real detections give."""
    nodes, found = parse_model(data).graph.nodes, [node.outputs[0] for node in suppressions]
    for node in suppressions:
        earlier = {y for each in live_nodes(nodes, reads(node)) for y in each.outputs}
        if name := next((name for name in found if name in earlier), None):
            raise _mixing(Location(node.name or node.outputs[0], node.op), name)
    rows = [helper.make_tensor_value_info(y, onnx.TensorProto.INT64, [None, 3]) for y in found]
    with collecting_warnings():
        tail = extracted(data, rows, ())
        module, _ = load_onnx(tail, folder, sizes._replace(check=lambda inputs: None))
    signature = module.signatures[DEFAULT_SIGNATURE]
    batched = {node.name or node.outputs[0] for node in nodes if _is_batched(node)}
    for name in found:
        counts = symbols_in(signature.inputs[name].shape)
        if op := first_to_mix_rows(signature.function, counts, batched):
            raise _mixing(op.location, name)


def _is_batched(node: Node) -> bool:
    """These treat each row by itself, though their formulas look across rows."""
    if node.op == "GatherElements":
        return node.attributes.get("axis") in (1, 2, 3)
    return node.op in ("RoiAlign", "MaxRoiPool") and bool(node.outputs)


def _mixing(location: Location, name: str) -> ConversionError:
    cause = f"it would take the padding that --max-detections adds to '{name}' for detections"
    hint = f"leave the option out, or end the model before this node, as with --to {name}"
    return ConversionError([Unsupported(cause, hint).at(location)])

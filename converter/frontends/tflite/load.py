"""A `.tflite` file as a module: its entry points, and all that it carries besides ops."""

from tflconv.frontends.tflite.importer import Importer
from tflconv.frontends.tflite.tables import contents, corrupted, metadata_of
from tflconv.ir.function import DEFAULT_SIGNATURE, Interface, Module, Original, Signature
from tflconv.schema.fields import Table, distinct_names
from tflconv.support.diagnostics import warn

#: Metadata that refers to ops or tensors by their numbers, which change; and whether it is missed.
_STALE = {
    "OfflineMemoryAllocation": True,
    "model_control_dependencies": False,
    "debug_metadata": False,
}


def load_tflite(model: Table, file_size: int) -> Module:
    """`model` is what `read_tables` gives."""
    importer = Importer(model, file_size)
    signatures, interfaces = {}, {}
    entries = entry_points(model)
    # An interpreter's plain interface is the first subgraph, which must stay the first.
    for key, entry in sorted(entries.items(), key=lambda item: item[1]["subgraph_index"]):
        graph = model["subgraphs"][entry["subgraph_index"]]
        inputs, outputs = _named(graph, entry, "inputs"), _named(graph, entry, "outputs")
        if len(inputs) > len(graph["inputs"]):
            raise corrupted(f"its signature '{key}' takes a tensor that is not an input")
        function = importer.entry(entry["subgraph_index"], [*inputs], [*outputs.values()])
        effects = [""] * (len(function.results) - len(outputs))
        signatures[key] = Signature(function, (*outputs, *effects))
    for key, entry in entries.items():
        graph = model["subgraphs"][entry["subgraph_index"]]
        names = (_tensor_names(graph, entry, side) for side in ("inputs", "outputs"))
        interfaces[key] = Interface(graph["name"] or "", "signature_key" in entry, *names)
    if unused := len(model["subgraphs"]) - len(importer.used):
        warn(f"{unused} of the subgraphs are left out, as no signature or op refers to them")

    metadata = metadata_of(model)
    for name, is_missed in _STALE.items():
        if metadata.pop(name, None) is not None and is_missed:
            warn(f"the metadata '{name}' is left out, as it does not fit the new file")
    unnamed = [contents(model, buffer) for buffer in model["metadata_buffer"]]
    if sum(map(len, [*metadata.values(), *unnamed])) > 4 * file_size:
        raise corrupted("it is corrupted: its metadata adds up to more than its size")
    return Module(
        signatures,
        description=model["description"] or "",
        metadata={name: bytes(each) for name, each in metadata.items()},
        associated_files=model["associated_files"],
        original=Original(interfaces, importer.tensors.sizes, tuple(map(bytes, unnamed))),
    )


def entry_points(model: Table) -> dict[str, Table]:
    """The `SignatureDef` tables; and one without a key if none is for the first subgraph."""
    entries = {entry["signature_key"] or "": entry for entry in model["signature_defs"]}
    if len(entries) < len(model["signature_defs"]):
        raise corrupted("it is corrupted: two of its signatures have the same name")
    if all(entry["subgraph_index"] for entry in entries.values()):
        graph = model["subgraphs"][0]
        unsigned: Table = {"subgraph_index": 0}
        for side in ("inputs", "outputs"):
            names = distinct_names(graph["tensors"][index]["name"] for index in graph[side])
            slots = zip(names, graph[side], strict=True)
            unsigned[side] = [{"name": name, "tensor_index": index} for name, index in slots]
        entries[distinct_names([*entries, DEFAULT_SIGNATURE])[-1]] = unsigned
    return entries


def _named(graph: Table, entry: Table, side: str) -> dict[str, int]:
    """The subgraph's tensors in its order, by the signature's names; then others that it names."""
    waiting: dict[int, list[str]] = {}
    for slot in reversed(entry[side]):
        waiting.setdefault(slot["tensor_index"], []).append(slot["name"])
    listed = [slot["name"] for slot in entry[side]]
    if len(set(listed)) < len(listed):
        raise corrupted(f"it is corrupted: two {side} of a signature have the same name")
    own = distinct_names([*listed, *(graph["tensors"][index]["name"] for index in graph[side])])
    spares = zip(graph[side], own[len(listed) :], strict=True)
    named = {waiting[i].pop() if waiting.get(i) else spare: i for i, spare in spares}
    return named | {name: index for index, names in waiting.items() for name in names}


def _tensor_names(graph: Table, entry: Table, side: str) -> dict[str, str]:
    named = {slot["name"]: slot["tensor_index"] for slot in entry[side]} | _named(
        graph, entry, side
    )
    return {name: graph["tensors"][index]["name"] for name, index in named.items()}

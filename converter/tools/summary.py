"""The summary of a conversion, as data and as text."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from tflconv.ir.diagnostics import printable
from tflconv.ir.dims import Dim, symbol_of
from tflconv.ir.function import Module
from tflconv.ir.node import Value
from tflconv.schema.fields import Table

Summary = dict[str, Any]

_SHOWN_TENSORS = 8
_SHOWN_OPS = 8


def summarize(
    module: Module, tables: Table, size: int, seconds: float, warnings: Iterable[str]
) -> Summary:
    signatures = {
        key: {
            "inputs": [_tensor(param.name, param) for param in function.params],
            "outputs": [_tensor(k, x) for k, x in zip(names, function.results, strict=True) if k],
        }
        for key, (function, names) in module.signatures.items()
    }
    codes = [code["builtin_code"] for code in tables["operator_codes"]]
    ops = Counter(codes[op["opcode_index"]] for g in tables["subgraphs"] for op in g["operators"])
    return {
        "signatures": signatures,
        "ops": dict(ops.most_common()),
        "custom_ops": [c["custom_code"] for c in tables["operator_codes"] if c["custom_code"]],
        "bytes": size,
        "seconds": round(seconds, 3),
        "warnings": list(warnings),
    }


def _tensor(name: str, x: Value) -> dict[str, Any]:
    return {"name": name, "dtype": x.dtype.name, "shape": [_size(size) for size in x.shape]}


def _size(size: Dim) -> int | str:
    """A number, the name of an input's dimension, or "?"."""
    return size if isinstance(size, int) else str(symbol_of(size) or "?")


def format_type(tensor: Mapping[str, Any]) -> str:
    return f"{tensor['dtype']}[{', '.join(map(str, tensor['shape']))}]"


def format_bytes(size: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if size < 1000:
            return f"{size:.{0 if unit == 'bytes' else 1}f} {unit}"
        size /= 1000
    return f"{size:.2f} GB"


def format_summary(summary: Summary) -> str:
    rows = []
    for key, signature in summary["signatures"].items():
        rows += [("signature", key)] if len(summary["signatures"]) > 1 else []
        for kind in ("input", "output"):
            tensors = signature[f"{kind}s"]
            rows += [(kind, f"{t['name']}: {format_type(t)}") for t in tensors[:_SHOWN_TENSORS]]
            if len(tensors) > _SHOWN_TENSORS:
                rows.append(("", f"and {len(tensors) - _SHOWN_TENSORS} more"))
    counts = [f"{count} {code}" for code, count in summary["ops"].items()]
    common = ", ".join(counts[:_SHOWN_OPS] + ["..."] * (len(counts) > _SHOWN_OPS))
    rows.append(("ops", f"{sum(summary['ops'].values())}" + f" ({common})" * bool(common)))
    rows += [("custom", f"{code} (the app must register it)") for code in summary["custom_ops"]]
    rows.append(("size", format_bytes(summary["bytes"])))
    rows.append(("time", f"{summary['seconds']:.2f} s"))
    return "\n".join(f"{label:9} {printable(text)}" for label, text in rows)

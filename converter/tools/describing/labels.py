"""Class names: from a file, a list, or a property of the source."""

import os
from collections.abc import Mapping, Sequence

from tflconv.ir.diagnostics import bad_option
from tflconv.texts import folded, read_text

#: A file, or the names themselves.
Labels = str | os.PathLike[str] | Sequence[str]

#: The properties in which exporters keep class names.
_KEYS = ("names", "labels", "classes", "class-names", "id2label")
#: Python's parser needs hundreds of times the text's size.
_LONGEST_LITERAL = 1 << 20


def given_labels(labels: Labels) -> list[str]:
    """Blank lines between the names are kept, since they may stand for classes."""
    if isinstance(labels, str | os.PathLike):
        names = _parsed(read_text(labels, "labels file"))
    else:
        names = [_one_line(name) for name in labels]
    if not any(names):
        hint = "give one name on each line, a JSON list, or a JSON object from 0, 1, ... to names"
        raise bad_option("--labels holds no list of names", hint)
    return names


def source_labels(properties: Mapping[str, bytes]) -> list[str]:
    for key in (key for key in properties if folded(key) in _KEYS):
        # One line might be a list with any separator.
        if len(names := _parsed(properties[key].decode(errors="replace"))) > 1:
            return names
    return []


def _parsed(text: str) -> list[str]:
    """Lines; or JSON or a Python literal: a list, names by index, or a Hugging Face config."""
    text = text.strip()
    if text[:1] + text[-1:] not in ("[]", "{}") or (value := _literal(text)) is None:
        return [] if text.startswith("{") else [line.strip() for line in text.split("\n")]
    if isinstance(value, dict) and isinstance(value := value.get("id2label", value), dict):
        by_index = {str(index): name for index, name in value.items()}
        value = [by_index.get(str(index)) for index in range(len(by_index))]
    is_list = isinstance(value, list) and all(isinstance(name, str | int) for name in value)
    return [_one_line(name) for name in value] if is_list and isinstance(value, list) else []


def _literal(text: str) -> object:
    import json

    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        from ast import literal_eval
    try:
        return literal_eval(text) if len(text) < _LONGEST_LITERAL else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _one_line(name: object) -> str:
    return " ".join(str(name).splitlines())

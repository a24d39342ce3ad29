"""Class names in the forms that people keep them in: lines, tables, JSON and YAML."""

import re
from collections.abc import Collection, Sequence
from itertools import dropwhile
from typing import Any, NamedTuple

from tflconv.support.diagnostics import OptionError, bad_option
from tflconv.support.texts import folded, python_literal

#: Where exporters and data sets keep class names.
KEYS = ("id2label", "names", "labels", "classes", "class-names")
#: The headings of a table's columns, the likeliest first.
_NAME_HEADINGS = ["display-name", "class-name", "label-name", "category-name", "name", "label"]
_NAME_HEADINGS += ["class", "category", "names", "labels", "classes", "categories"]
_INDEX_HEADINGS = ("index", "idx", "id", "class-id", "label-id", "class-index", "category-id", "")
_NUMBERED = re.compile(r"(\d+)(?:\s*[:=]\s*|\.?\s+)(\S.*)")
_YAML_LIST = re.compile(rf"(?im)^({'|'.join(KEYS)}) *:\s*(#.*\s*)?([-\[{{]|^ +\d)")
_TITLE = re.compile(r"(?i)^#|:$|(\b|_)(names?|labels?|class(es)?|categor(y|ies))\b")
_MOST_CLASSES = 1 << 20


class Readings(NamedTuple):
    """What a text may mean. The number of the model's classes decides among `lists`."""

    lists: list[list[str]]
    #: Why the first list cannot be trusted without that number.
    doubt: str = ""

    def of_length(self, counts: Collection[object]) -> list[str] | None:
        return next((names for names in self.lists if len(names) in counts), None)

    def certain(self) -> list[str]:
        if self.doubt:
            raise unreadable(f"{self.doubt}, and the model does not say how many classes it has")
        return self.lists[0]


def unreadable(cause: str) -> OptionError:
    hint = "give only the names, one on each line from class 0, or a JSON list of them"
    return bad_option(f"--labels: {cause}", hint)


def read_names(text: str, suffix: str = "") -> Readings:
    whole = text.strip()
    if whole[:1] + whole[-1:] in ("[]", "{}") and (value := _literal(whole)) is not None:
        return _from_data(value)
    if suffix in (".yaml", ".yml") or _YAML_LIST.search(text):
        return _from_data(_yaml(text))
    if suffix in (".json", ".pbtxt", ".xml", ".toml") or re.match(r"\{\s*['\"\d]|item\s*\{", whole):
        raise unreadable("this is not a list of names, nor valid JSON")
    lines = text.removesuffix("\n").split("\n")
    return _from_table(lines, suffix) or _from_lines(lines)


def _literal(text: str) -> object:
    import json

    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return python_literal(text)


def _yaml(text: str) -> object:
    import yaml

    try:
        # This loader keeps every scalar as text, so that a class "no" does not become False.
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise unreadable(f"this is not valid YAML: {' '.join(str(error).split())}") from None


def _from_data(value: Any) -> Readings:
    """A list, names by index or indices by name, which may stand under one of the usual keys."""
    if isinstance(value, dict):
        spelt = {folded(str(key)): each for key, each in value.items()}
        value = next((spelt[k] for k in KEYS if isinstance(spelt.get(k), list | dict)), value)
    items = list(value.values()) if isinstance(value, dict) else value
    if isinstance(items, list) and items and all(isinstance(each, str | int) for each in items):
        names = [one_line(each) for each in items]
        if not isinstance(value, dict):
            return Readings([names])
        keys = [one_line(key) for key in value]
        for indices, words in ((keys, names), (names, keys)):
            if _are_indices(indices):
                return _by_index(indices, words)
    raise unreadable("there is no list of names")


def _are_indices(cells: Sequence[str]) -> bool:
    are_numbers = all(re.fullmatch(r"[0-9]{1,7}", cell) for cell in cells)
    return are_numbers and len(set(map(int, cells))) == len(cells)


def _by_index(indices: Sequence[str], names: Sequence[str]) -> Readings:
    """An index that is left out is a class without a name. People also count from 1."""
    found = dict(zip(map(int, indices), names, strict=True))
    if max(found) >= _MOST_CLASSES:
        raise unreadable(f"{max(found)} is too large for the index of a class")
    placed = [found.get(index, "") for index in range(max(found) + 1)]
    lists = [placed, [found[index] for index in sorted(found)]]
    return Readings(lists, "" if 0 in found else f"the first index is {min(found)}, not 0")


def _from_table(lines: list[str], suffix: str) -> Readings | None:
    """Names may hold commas too, so a table needs a heading, a column of indices or a suffix."""
    import csv

    filled = [line for line in lines if line.strip(" ,;\t")]
    filled = list(dropwhile(lambda line: line.lower().startswith("sep="), filled))
    for separator in "\t;,|":
        try:
            rows = list(csv.reader(filled, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            continue
        # Above a table, a row with one cell is a title.
        rows = list(dropwhile(lambda row: not any(row[1:]), rows))
        if len(rows) > max(len(filled) // 2, 1) and (found := _from_rows(rows)):
            return found
    if suffix not in (".csv", ".tsv"):
        return None
    rows = [[cell for cell in row if cell] or [""] for row in csv.reader(lines)]
    if len(filled) > 1 and any(len(row) > 1 or re.search("[;\t]", row[0]) for row in rows):
        raise unreadable("the table has no column that is headed 'name', and none of indices")
    return _from_lines([cell for row in rows for cell in row])


def _from_rows(rows: list[list[str]]) -> Readings | None:
    width = max(map(len, rows))
    columns = [[row[n].strip() if n < len(row) else "" for row in rows] for n in range(width)]
    columns = [column for column in columns if any(column)]
    headed = {folded(column[0]).replace(" ", "-"): column[1:] for column in columns}
    indices = [headed[k] for k in (*_INDEX_HEADINGS, *_NAME_HEADINGS) if k in headed]
    indices = [column for column in indices if _are_indices(column)]
    names = [headed[k] for k in _NAME_HEADINGS if k in headed and headed[k] not in indices[:1]]
    if names:
        words = [one_line(name) for name in names[0]]
        return _by_index(indices[0], words) if indices else Readings([words])
    for skipped in (0, 1):  # a heading in other words stands above a column of indices too
        numbered = [column for column in columns if _are_indices(column[skipped:])]
        others = [column for column in columns if column not in numbered[:1]]
        if numbered and len(others) == 1:
            return _by_index(numbered[0][skipped:], others[0][skipped:])
        if numbered and others:
            raise unreadable("the table has several columns, and none is headed 'name'")
    return None


def _from_lines(lines: list[str]) -> Readings:
    """A blank line may be a class without a name, and a line of white space may be a name."""
    names = [line.strip() or line for line in lines]
    filled = [name for name in names if name.strip()]
    if not filled:
        return Readings([[]])
    is_titled = _TITLE.search(filled[0]) and not all(map(_TITLE.search, filled))
    if numbered := _from_numbered(filled) or (is_titled and _from_numbered(filled[1:])):
        return numbered
    trimmed = list(dropwhile(lambda name: not name, reversed(names)))[::-1]
    lists = [trimmed, filled, [name for name in names if name], names]
    if len(filled) == 1 and len(listed := re.split(r"\s*[,;\t]\s*", filled[0])) > 1:
        return Readings([*lists, listed], "one line may be one name or several")
    if is_titled:
        uncommented = [name for name in filled[1:] if not name.startswith("# ")]
        return Readings([*lists, filled[1:], uncommented], f"'{filled[0]}' may be a heading")
    if len(filled) > 2 and trimmed[::2] == filled and not any(trimmed[1::2]):
        return Readings([filled, *lists])  # double-spaced
    return Readings(lists, "" if names[0] else "the blank first line may or may not be a class")


def _from_numbered(lines: list[str]) -> Readings | None:
    """Lines like `0 cat` and `1: dog`. Ones like `10 km` and `20 km` are plain names."""
    matches = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    indices, names = [match[1] for match in matches], [match[2] for match in matches]
    if len(matches) < max(len(lines), 2) or not _are_indices(indices):
        return None
    if min(map(int, indices)) > 1 or max(map(int, indices)) > 2 * len(lines):
        return None
    if len(set(names)) <= len(names) // 2 + 1 < len(names):  # `1 star`, `2 stars`, `3 stars`
        return None
    return _by_index(indices, names)


def one_line(name: object) -> str:
    return " ".join(str(name).splitlines())

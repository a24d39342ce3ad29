"""Text files as people save them, and typed access to TOML tables."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar, overload

from tflconv.support.diagnostics import OptionError, bad_option, suggestion, warn

T = TypeVar("T")
D = TypeVar("D")

_WIDE = [f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")]
_UNICODE = ["ascii", "utf-8", "utf-8-sig", *_WIDE]
_WESTERN = "cp1252"
#: What Windows saves in elsewhere.
_CODE_PAGES = ["cp874", "cp932", "cp949", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255"]
_CODE_PAGES += ["cp1256", "big5hkscs", "gb18030"]
#: Python's parser needs hundreds of times the text's size.
_LONGEST_LITERAL = 1 << 20
_KINDS = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}


def read_text(path: str | os.PathLike[str], what: str, is_verbatim: bool = False) -> str:
    """The file's text, with plain newlines. `what` names it in errors: "recipe", say.

    A few words do not tell one code page from another, so only the Western one is read. Text that
    `is_verbatim` goes into a file as it is, and is refused if it looks like another.
    """
    import chardet

    try:
        data = Path(path).read_bytes()
    except OSError as error:
        cause = f"cannot read the {what} '{path}': {error.strerror or error}"
        raise bad_option(cause, "check the path") from None
    known = [*_UNICODE, _WESTERN, *(_CODE_PAGES if is_verbatim else ())]
    encoding = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=known)["encoding"]
    hint = "save it as plain text in UTF-8"
    if not encoding:
        raise bad_option(f"the {what} '{path}' is not a text file", hint)
    text = data.decode(encoding, "replace")
    is_read = encoding.lower() in _UNICODE or text == data.decode(_WESTERN, "replace")
    if is_verbatim and (not is_read or "\ufffd" in text):
        cause = f"the encoding of the {what} '{path}' is uncertain: it may be {encoding}"
        raise bad_option(cause, hint)
    if is_verbatim and encoding.lower() not in _UNICODE:
        warn(f"the {what} is not in UTF-8, and is read as Western European")
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: str | os.PathLike[str], what: str) -> dict[str, Any]:
    import tomllib

    text = read_text(path, what)
    if not text.strip():
        raise bad_option(f"the {what} '{path}' is empty", "write its settings, or check the path")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = 'write each setting as key = value, with text in quotes: name = "text"'
        if "\\" in text and any(word in str(error) for word in ("Unescaped", "hex value")):
            hint = "put paths and patterns that hold backslashes in 'single quotes'"
        elif any(quote in text for quote in "\u201c\u201d\u2018\u2019"):
            hint = 'replace the curly quotes with "straight" ones'
        elif "\xa0" in text:
            hint = "replace the no-break spaces, as web pages have them, with plain ones"
        elif text.lstrip().startswith("```"):
            hint = "remove the ``` lines around it"
        raise bad_option(f"the {what} '{path}' is not valid TOML: {error}", hint) from None


def python_literal(text: str) -> object:
    """None if it is not one."""
    from ast import literal_eval

    try:
        return literal_eval(text) if len(text) < _LONGEST_LITERAL else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def folded(word: str) -> str:
    """The spelling in which keys and choices are compared."""
    return word.strip().casefold().replace("_", "-")


class Section:
    """A TOML table whose keys are asked for by type. `where` begins each of its errors."""

    def __init__(self, table: Mapping[str, Any], where: str) -> None:
        self.where, self._table = where, table
        self._written: dict[str, str] = {}
        self._asked: dict[str, str] = {}
        for key in table:
            if (twin := self._written.setdefault(folded(key), key)) != key:
                raise self.error(f"'{twin}' and '{key}' are the same key", "keep one of them")

    def error(self, cause: str, hint: str) -> OptionError:
        return bad_option(f"{self.where}: {cause}", hint)

    def _find(self, key: str) -> Any:
        """The key's value, or None, which TOML cannot spell."""
        self._asked[folded(key)] = key
        written = self._written.get(folded(key))
        return None if written is None else self._table[written]

    def _typed(self, key: str, value: Any, kind: type[T]) -> T:
        if kind is float and type(value) is int:
            value = float(value)
        if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
            raise self.error(f"'{key}' cannot be {value!r:.80}", f"give {_KINDS[kind]}")
        return value

    @overload
    def get(self, key: str, kind: type[T]) -> T | None: ...
    @overload
    def get(self, key: str, kind: type[T], default: D) -> T | D: ...
    def get(self, key: str, kind: type[Any], default: Any = None) -> Any:
        """`kind` is str, int, float, bool, list, dict, or object for any of them."""
        value = self._find(key)
        return default if value is None else self._typed(key, value, kind)

    def require(self, key: str, kind: type[T]) -> T:
        if (value := self.get(key, kind)) is not None:
            return value
        from difflib import get_close_matches

        others = [name for name in self._written if name not in self._asked]
        close = get_close_matches(folded(key), others, n=1)
        hint = f"is '{self._written[close[0]]}' a misspelling of it?" if close else "add it"
        raise self.error(f"'{key}' is missing", hint)

    def _items(self, key: str, kind: type[T]) -> list[T]:
        value = self.get(key, object, [])
        return [self._typed(key, x, kind) for x in (value if isinstance(value, list) else [value])]

    def strings(self, key: str) -> list[str]:
        """One string or a list of them; empty if the key is absent."""
        return self._items(key, str)

    def sections(self, key: str) -> list["Section"]:
        """An array of tables, or a lone table; empty if the key is absent."""
        tables = enumerate(self._items(key, dict), 1)
        return [Section(table, f"{self.where}, {key} {number}") for number, table in tables]

    @overload
    def choice(self, key: str, options: Iterable[str]) -> str | None: ...
    @overload
    def choice(self, key: str, options: Iterable[str], default: D) -> str | D: ...
    def choice(self, key: str, options: Iterable[str], default: Any = None) -> Any:
        """One of `options`, in the option's own spelling."""
        if (value := self.get(key, str)) is None:
            return default
        spellings = {folded(option): option for option in options}
        if folded(value) not in spellings:
            hint = suggestion(folded(value), spellings.values())
            raise self.error(f"'{key}' cannot be '{value}'", hint)
        return spellings[folded(value)]

    def version(self, newest: int) -> int:
        """The `format` key, which is 1 if absent."""
        version = self.get("format", int, 1)
        if not 1 <= version <= newest:
            hint = "upgrade tflconv" if version > newest else f"write format = {newest}"
            raise self.error(f"the format is {version}, and the newest known is {newest}", hint)
        return version

    def finish(self) -> None:
        """Refuse the keys that nothing asked for."""
        for name, key in self._written.items():
            if name not in self._asked:
                raise self.error(f"unknown key '{key}'", suggestion(name, self._asked.values()))

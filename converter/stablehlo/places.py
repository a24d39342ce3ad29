"""Names for ops, from their `loc(...)`."""

from tflconv.stablehlo.scanner import line_and_column
from tflconv.stablehlo.syntax import Op, Place


class Locator:
    def __init__(self, data: memoryview, aliases: dict[str, Place]) -> None:
        self._data, self._aliases = data, aliases

    def find(self, place: Place, kind: str) -> str:
        """The outermost "name" or "file" of a place."""
        stack, seen = list(reversed(place.parts)), set()
        while stack:
            found, text = stack.pop()
            if found == kind:
                return text
            if found == "alias" and text not in seen:
                seen.add(text)
                stack += reversed(self._aliases.get(text, Place()).parts)
        return ""

    def name(self, op: Op) -> str:
        return self.find(op.place, "name") or next(iter(op.results), op.name)

    def describe(self, op: Op) -> str:
        """For an error: the op's place in the text, and in the program that was exported."""
        line, column = line_and_column(self._data, op.offset)
        origin = self.find(op.place, "file")
        return f"{self.name(op)}, line {line}, column {column}" + f", from {origin}" * bool(origin)

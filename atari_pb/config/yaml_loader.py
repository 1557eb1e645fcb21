"""A YAML loader that rejects duplicate keys, excessive nesting, and documents that aliases expand too far."""

from typing import Any

import yaml

LONGEST, DEEPEST = 200_000, 32
"""Two limits: the total characters in keys and values after aliases are expanded, and the nesting depth."""


def _refusal(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class BoundedLoader(yaml.SafeLoader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._length = self._depth = self._deepest = 0
        self._measured: dict[yaml.Node, tuple[int, int]] = {}
        """The expanded length and the nesting depth of each finished node."""

    def _grow(self, length: int, depth: int, mark: Any) -> None:
        self._length, self._deepest = self._length + length, max(self._deepest, depth)
        if self._length > LONGEST:
            raise _refusal(f"the settings exceed {LONGEST:,} characters with aliases expanded", mark)
        if depth > DEEPEST:
            raise _refusal(f"the settings are nested more than {DEEPEST} deep", mark)

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            if (node := super().compose_node(parent, index)) not in self._measured:
                raise _refusal(f"*{event.anchor} is inside its own anchor", event.start_mark)
            length, height = self._measured[node]
            self._grow(length, self._depth + height, event.start_mark)
            return node
        start, outer_deepest, self._deepest = self._length, self._deepest, 0
        self._depth += 1
        self._grow(1 + len(getattr(event, "value", "")), self._depth, event.start_mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        self._measured[node] = (self._length - start, self._deepest - self._depth)
        self._deepest = max(self._deepest, outer_deepest)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value != "<<":
                if key.value in seen:  # PyYAML would silently keep only the last one
                    raise _refusal(f"'{key.value}' is given twice", key.start_mark)
                seen.add(key.value)
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, KeyError, AttributeError):  # such as a date in month 13, or `!!bool maybe`
            kind = node.tag.rpartition(":")[2]
            raise _refusal(f"'{node.value:.40}' is not a valid {kind}. Put text in quotes", node.start_mark) from None


def key_line(text: str, key: str) -> int:
    """Return the line of a dotted key such as a.b.c, or of its longest prefix that the text has."""
    node, line, rest = yaml.compose(text, BoundedLoader), 1, f"{key}."
    while isinstance(node, yaml.MappingNode):
        if not (found := [pair for pair in node.value if rest.startswith(f"{pair[0].value}.")]):
            break
        name, node = max(found, key=lambda pair: len(pair[0].value))
        line, rest = name.start_mark.line + 1, rest.removeprefix(f"{name.value}.")
    return line

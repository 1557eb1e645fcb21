"""A three-way merge of lines."""

from difflib import SequenceMatcher
from typing import NamedTuple


class _Edit(NamedTuple):
    start: int
    stop: int
    lines: list[bytes]

    def overlaps(self, other: "_Edit") -> bool:
        return self.start < other.stop and other.start < self.stop


def _edits(old: list[bytes], new: list[bytes]) -> list[_Edit]:
    steps = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return [_Edit(start, stop, new[first:last]) for kind, start, stop, first, last in steps if kind != "equal"]


def merged_lines(old: bytes, yours: bytes, new: bytes, yours_win: bool) -> tuple[bytes, bool]:
    """Apply both sets of edits to `old`, and return whether any conflicted. `yours_win` decides conflicts."""
    lines = old.splitlines()
    own, ours = _edits(lines, yours.splitlines()), _edits(lines, new.splitlines())
    winning, losing = (own, ours) if yours_win else (ours, own)
    losing = [edit for edit in losing if edit not in winning]
    apart = [edit for edit in losing if not any(map(edit.overlaps, winning))]
    # Edit from the end backwards. Of two insertions at one place, the release's then comes first.
    for edit in sorted(winning + apart, key=lambda edit: (edit.start, edit.stop, edit in own), reverse=True):
        lines[edit.start : edit.stop] = edit.lines
    return b"".join(line + (b"\r\n" if b"\r\n" in yours else b"\n") for line in lines), len(apart) < len(losing)

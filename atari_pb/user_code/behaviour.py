"""Identifying user-supplied code by its behaviour, since reading the source cannot find all its dependencies.

Rounding differs between machines, so behaviours are compared within a tolerance. A new behaviour is saved under an
identifier, its "name". Names are local to one results folder, so a saved result includes the behaviours themselves.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from atari_pb.errors import UserError
from atari_pb.files import write_text
from atari_pb.specs.jobs import digest

SEEN = "ATARI_PB_SEEN"
"""The environment variable that passes behaviour names from a workflow's first process to its other processes."""
_FIRST = "first"

Sketch = list[float]
"""A rounding tolerance, followed by the numbers that it applies to."""


def _close(one: Sketch | None, other: Sketch | None) -> bool:
    if one is None or other is None:
        return True
    return len(one) == len(other) and all(abs(a - b) <= one[0] for a, b in zip(one[1:], other[1:], strict=True))


class Behaviour(BaseModel):
    exact: str
    """The hash of everything that rounding cannot change, such as shapes and flags."""
    sketches: list[Sketch | None]
    """The measured values. None marks values that differ between builds, such as weights drawn without a seed."""
    code: str | None = None
    """The hash of the code, which identifies the behaviour where some sketches are None."""
    warnings: list[str] = []
    """Warnings about a network that an earlier release imported without examining it."""

    def matches(self, other: "Behaviour") -> bool:
        is_alike = (self.exact, len(self.sketches)) == (other.exact, len(other.sketches))
        return is_alike and all(map(_close, self.sketches, other.sketches))

    def repeated_by(self, other: "Behaviour", code: str) -> Self:
        """Keep only the sketches on which two builds agree."""
        if self.matches(other):
            return self
        kept = [a if _close(a, b) else None for a, b in zip(self.sketches, other.sketches, strict=False)]
        return self.model_copy(update={"sketches": kept, "code": code})

    def coarse_hash(self) -> str:
        """A hash that rounding seldom changes."""
        steps = (each and [round(x / (100 * each[0] or 1)) for x in each[1:]] for each in self.sketches)
        sizes = (each and f"{each[0]:.1e}" for each in self.sketches)
        return digest([self.exact, self.code, *steps, *sizes])

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise UserError(f"{path} is damaged. Delete it. The jobs that depend on it may run again.") from None


class Behaviours:
    """The behaviours recorded in a results folder, as `fingerprints/behaviours/<group>/<name>.json`."""

    def __init__(self, results: Path) -> None:
        self._folder = results / "fingerprints" / "behaviours"
        self.seen: dict[str, str] = json.loads(os.environ.get(SEEN, "{}"))
        self._named: dict[Path, Path | None] = {}

    def path(self, group: object, name: str) -> Path:
        return self._folder / digest(group) / f"{name}.json"

    def is_new(self, group: object) -> bool:
        return not any(self._folder.glob(f"{digest(group)}/*.json"))

    def name(
        self,
        group: object,
        code: str,
        measure: Callable[[], Behaviour],
        first: Callable[[Behaviour], str | None],
        file: Path | None,
    ) -> str:
        """Return the name of the code's current behaviour in `group`. If the behaviour is new, `first` may name it."""
        if (key := digest([group, code, str(file)])) not in self.seen:
            self.seen[key] = self._name(group, code, measure, first)
            if SEEN in os.environ:
                os.environ[SEEN] = json.dumps(json.loads(os.environ[SEEN]) | self.seen)
        self._named[self.path(group, self.seen[key])] = file
        return self.seen[key]

    def named(self) -> Iterator[tuple[str, Path | None, Behaviour]]:
        """Yield each behaviour that this object named, with its code's file. Names are local to a results folder."""
        for path, file in self._named.items():
            if path.exists():
                yield f"{path.parent.name}/{path.stem}", file, Behaviour.load(path)

    def tag(
        self, group: object, code: str, measure: Callable[[], Behaviour], file: Path | None
    ) -> tuple[str | None, Path]:
        """Return a behaviour's file-name tag and its record's path. The code's first behaviour has the tag None."""
        group = [group, code]
        name = self.name(group, code, measure, lambda _: _FIRST if self.is_new(group) else None, file)
        return None if name == _FIRST else name, self.path(group, name)

    def _name(
        self, group: object, code: str, measure: Callable[[], Behaviour], first: Callable[[Behaviour], str | None]
    ) -> str:
        now = measure()
        for path in sorted(self._folder.glob(f"{digest(group)}/*.json")):
            if (known := Behaviour.load(path)).code in (None, code) and known.matches(now):
                return path.stem
        now = now.repeated_by(measure(), code)
        name = first(now) or digest([group, now.coarse_hash()])
        while self.path(group, name).exists():
            name = digest([name, now.coarse_hash()])
        with suppress(OSError):  # allow reports on a read-only results folder
            write_text(self.path(group, name), now.model_dump_json())
        return name

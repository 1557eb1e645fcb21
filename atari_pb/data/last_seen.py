"""`results/fingerprints/datasets/`: what a data set's folder held when it was last looked at."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from atari_pb.data.transports import folder_at
from atari_pb.errors import UserError
from atari_pb.files import Header, read_json, write_json
from atari_pb.specs.jobs import digest

T = TypeVar("T")


class LastSeen:
    """A folder's last known facts. They spare planning from reading files twice, and keep names once it is gone."""

    def __init__(self, results: Path, name: str, location: str, *read_as: str | None) -> None:
        self.folder, self._name = folder_at(location), name
        self._records = results / "fingerprints" / "datasets" / digest([location, *read_as])
        self._known: dict[str, Header] = {}

    def look(self, record: str, key: str, look: Callable[[Any], T]) -> T:
        """`look` is given its last answer, or None. What it gives must be JSON."""
        path = self._records / f"{record}.json"
        if record not in self._known:
            self._known[record] = read_json(path) if path.exists() else {}
        known = self._known[record]
        if not self.folder.is_dir():
            if key not in known:
                raise UserError(f"datasets.{self._name}.location is {self.folder}, and there is no such folder.")
        elif (now := look(known.get(key))) != known.get(key) or key not in known:
            known[key] = now
            with suppress(OSError):  # someone else's results can still be reported on
                write_json(path, known)
        return known[key]

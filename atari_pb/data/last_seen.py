"""`results/fingerprints/datasets/`: a cache of what each data set's folder held when it was last read."""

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
    """Cached facts about a folder. They save rereading it, and keep hashed file names stable if it is deleted."""

    def __init__(self, results: Path, name: str, location: str, *read_as: str | None) -> None:
        self.folder, self._name = folder_at(location), name
        self._records = results / "fingerprints" / "datasets" / digest([location, *read_as])
        self._known: dict[str, Header] = {}

    def look(self, record: str, key: str, look: Callable[[Any], T]) -> T:
        """Return and cache `look(cached value or None)`, which must be JSON. Use the cache if the folder is gone."""
        path = self._records / f"{record}.json"
        if record not in self._known:
            self._known[record] = read_json(path) if path.exists() else {}
        known = self._known[record]
        if not self.folder.is_dir():
            if key not in known:
                raise UserError(f"datasets.{self._name}.location is {self.folder}, and there is no such folder.")
        elif (now := look(known.get(key))) != known.get(key) or key not in known:
            known[key] = now
            with suppress(OSError):  # a read-only results folder can still be reported on
                write_json(path, known)
        return known[key]

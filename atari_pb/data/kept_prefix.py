"""Keeping the bytes that were read, so that no prefix of a file is downloaded twice."""

from contextlib import closing
from pathlib import Path

from atari_pb.data.transports import Chunks, Corrupt, Folder, Transport

_OVERLAP = 64


class KeptPrefixes:
    """A caching transport: it reads the prefix kept in `folder`, and extends it from `source` on demand."""

    def __init__(self, source: Transport, folder: Path) -> None:
        self._source, self._kept = source, Folder(folder)
        self.files: dict[str, Path] = {}
        self.reused = False

    def describe(self, name: str) -> str:
        return self._source.describe(name)

    def chunks(self, name: str, start: int = 0, glance: bool = False) -> Chunks:
        assert start == 0, "a prefix is read from its start"
        path = self._kept.root / name
        whole = path.with_name(f"{path.name}.whole")
        size, overlap = 0, b""
        if path.exists():
            self.files[name], self.reused = path, True
            for chunk in self._kept.chunks(name):
                size, overlap = size + len(chunk), (overlap + chunk)[-_OVERLAP:]
                yield chunk
            if whole.exists():
                return
        # The last bytes are fetched again, to notice a file that has changed since.
        with closing(self._source.chunks(name, size - len(overlap))) as chunks:
            for chunk in chunks:
                shared = min(len(chunk), len(overlap))
                if chunk[:shared] != overlap[:shared]:
                    break
                chunk, overlap = chunk[shared:], overlap[shared:]
                if chunk:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    whole.unlink(missing_ok=True)
                    self.files[name] = path
                    with path.open("ab") as file:
                        file.write(chunk)
                    yield chunk
        if overlap:
            raise Corrupt(f"{self.describe(name)} has changed since its start was downloaded.")
        if path.exists():
            whole.touch()

    def discard(self) -> None:
        for path in self.files.values():
            path.unlink(missing_ok=True)
            path.with_name(f"{path.name}.whole").unlink(missing_ok=True)
        self.files, self.reused = {}, False

"""Seeing which files a user's code reads. The hook cannot be taken off again, so this is for a job's own process."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from atari_pb.files import sha256_of
from atari_pb.user_code.hashing import is_local

_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share")
_CODE = (".py", ".pyc", ".so", ".lock", ".live")


def _may_be_path(variable: str, value: object, in_users_code: bool) -> bool:
    """Whether a value may be a path. Libraries hold plain words, such as torch's "log", that a file may be called."""
    if type(value) is not str:
        return isinstance(value, Path)
    return in_users_code or "." in value or "/" in value or "file" in variable or "path" in variable


@contextmanager
def files_read(code: Path) -> Iterator[dict[str, str]]:
    """After the block, the dict has the hash of each file of data that was read in it and not written."""
    read, written, hashes, watching = set[str](), set[str](), dict[str, str](), True

    def opened(event: str, arguments: tuple[Any, ...]) -> None:
        if watching and event == "open" and isinstance(arguments[0], str | os.PathLike):
            (written if arguments[2] & (os.O_WRONLY | os.O_RDWR) else read).add(os.fsdecode(arguments[0]))

    def called(frame: FrameType, event: str, argument: object) -> None:
        # Compiled loaders, such as safetensors', open files unseen. What calls them has the path among its values.
        name, file = frame.f_code.co_name, frame.f_code.co_filename
        if event == "return" and (file == str(code) or ("load" in name and not file.startswith("<frozen"))):
            values = (*frame.f_locals.items(), *(("", constant) for constant in frame.f_code.co_consts))
            read.update(os.fsdecode(value) for key, value in values if _may_be_path(str(key), value, file == str(code)))

    sys.addaudithook(opened)
    sys.setprofile(called)
    try:
        yield hashes
    finally:
        watching = False
        sys.setprofile(None)
    for name in sorted(filter(os.path.isfile, read - written)):
        path = Path(name).absolute()
        if is_local(path) and path.suffix not in _CODE and not any(map(path.is_relative_to, _SYSTEM)):
            hashes[str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)] = sha256_of(path)

"""An encoder's name follows the files that a user's code read while it was built, such as a checkpoint."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from atari_pb.errors import UserError
from atari_pb.files import read_tensor_header
from atari_pb.specs.jobs import EncoderSpec, ForeignSpec, digest
from atari_pb.user_code.hashing import hashes_now

SpecT = TypeVar("SpecT", EncoderSpec, ForeignSpec)


def named(spec: SpecT, path_of: Callable[[SpecT], Path], runs_code: bool) -> tuple[SpecT, Path]:
    """An encoder's spec and path. If files that a first one's header lists as loaded have changed, it is another."""
    tried = set()
    while (path := path_of(spec)) not in tried:
        tried.add(path)
        loaded = read_tensor_header(path).get("loaded", {}) if runs_code and path.exists() else {}
        if (now := hashes_now(loaded)) == loaded:
            return spec, path
        spec = spec.model_copy(update={"loaded": digest(now)})
    raise UserError(f"{', '.join(loaded)} changed while {path} was made. Delete that, and it will be made again.")

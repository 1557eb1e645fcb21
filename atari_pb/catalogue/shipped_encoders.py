"""The names of the open benchmark's encoders, which come with the package."""

from pathlib import Path

from atari_pb.catalogue import ENCODERS
from atari_pb.errors import unknown_name

PREFIX = "open:"


def shipped_encoder(text: str) -> Path | None:
    """Return the package's encoder file that `open:METHOD` names, or None for any other text."""
    if not text.startswith(PREFIX):
        return None
    files = {PREFIX + path.stem.rpartition("-")[0]: path for path in sorted(ENCODERS.glob("*.safetensors"))}
    if text.lower() not in files:
        raise unknown_name("shipped encoder", text, files)
    return files[text.lower()]

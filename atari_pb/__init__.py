"""Atari-PB: a benchmark for pre-training in vision-based reinforcement learning."""

from importlib import import_module
from typing import Any

__version__ = "0.4.0"

# Resolved on first use, so that `import atari_pb` does not load torch.
_PUBLIC = {
    "AtariEnv": "atari_pb.suites.atari.environment",
    "UserError": "atari_pb.errors",
    "Window": "atari_pb.data.windows",
    "batches": "atari_pb.api.slices",
    "evaluate": "atari_pb.api.entry_points",
    "load_result": "atari_pb.api.evaluation",
    "load_policy": "atari_pb.api.policy",
    "pretrain": "atari_pb.api.entry_points",
    "write_slice": "atari_pb.api.slices",
    "load_encoder": "atari_pb.models.encoder_file",
    "open_slice": "atari_pb.data.slice_file",
}
__all__ = list(_PUBLIC)


def __dir__() -> list[str]:
    return [*globals(), *_PUBLIC]


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'atari_pb' has no attribute {name!r}")
    return getattr(import_module(_PUBLIC[name]), name)

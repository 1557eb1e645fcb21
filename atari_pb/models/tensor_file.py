"""Safetensors files with a stamped JSON header: encoders, agents and resume state."""

import errno
import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from atari_pb.errors import UserError
from atari_pb.files import Header, atomic_path, check_stamp, sealed, stamp


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        if tensors[name].numel():  # an empty tensor may have no stride to view it by
            digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _layout(tensors: Mapping[str, Tensor]) -> str:
    layout = [[name, str(tensors[name].dtype), list(tensors[name].shape)] for name in sorted(tensors)]
    return hashlib.sha256(json.dumps(layout).encode()).hexdigest()


def save_tensors(path: Path, kind: str, version: int, tensors: Mapping[str, Tensor], header: Header) -> None:
    plain, seen = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        plain[name] = tensor.clone() if storage in seen else tensor  # safetensors refuses tied weights
        seen.add(storage)
    header = sealed(stamp(kind, version) | header | {"sha256": _checksum(plain), "layout_sha256": _layout(plain)})
    with atomic_path(path) as temporary:
        try:
            safetensors.torch.save_file(plain, temporary, {"atari_pb": json.dumps(header)})
        except safetensors.SafetensorError as error:
            code = int(found[1]) if (found := re.search(r"os error (\d+)", str(error))) else errno.EIO
            raise OSError(code, os.strerror(code)) from error
        temporary.chmod(path.parent.stat().st_mode & 0o666)  # safetensors makes it private


def load_tensors(path: Path, kind: str, version: int) -> tuple[dict[str, Tensor], Header]:
    if not path.is_file():
        raise UserError(f"There is no {kind} file at {path}.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("atari_pb", "null"))
            check_stamp(path, header, kind, version)
            # Copy the tensors, so that the file is not held open: NFS cannot delete an open file.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if header.get("sha256") != _checksum(tensors) or header.get("layout_sha256") not in (None, _layout(tensors)):
            raise ValueError("wrong checksum")
    except (safetensors.SafetensorError, ValueError) as error:
        raise UserError(f"{path} is not a whole {kind} file ({error}). Delete it and make it again.") from None
    return tensors, header

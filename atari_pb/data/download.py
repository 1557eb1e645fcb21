"""Fetching the start of a checkpoint's files, and later making a slice of it without the network."""

import fcntl
from pathlib import Path
from typing import Any

from atari_pb.data.kept_prefix import KeptPrefixes
from atari_pb.data.layouts import read_rows
from atari_pb.data.slice_file import SliceWriter
from atari_pb.data.sources import Sources
from atari_pb.data.transports import Corrupt, Folder
from atari_pb.errors import UserError
from atari_pb.files import check_stamp, read_json, stamp
from atari_pb.progress import log
from atari_pb.specs.jobs import DownloadSpec, digest

FORMAT_VERSION = 1


def download(spec: DownloadSpec, sources: Sources) -> dict[str, Any]:
    """Keep as much of the files as the rows take. Returns a receipt that says where that is."""
    source = sources.choose([spec])
    transport = sources.transport(source)
    # One folder per source: two mirrors may have packed the same rows into other bytes.
    mirror = f"{source.layout}-{digest(source.location)}"
    prefixes = KeptPrefixes(transport, sources.folder / "prefixes" / mirror)
    lock = sources.folder / "prefixes" / mirror / spec.game / f".run{spec.run}-{spec.checkpoints[0]}.lock"
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)  # a longer request for the same file may be running
        while True:
            try:
                writer = read_rows(source.layout, prefixes, spec)
                break
            except Corrupt as problem:
                stale = prefixes.reused
                prefixes.discard()
                if not stale:
                    raise
                log(f"{problem} Downloading it afresh.")
        kept_bytes = sum(path.stat().st_size for path in prefixes.files.values())
    return stamp("download", FORMAT_VERSION) | {
        "source": transport.describe("").rstrip("/"),
        "layout": source.layout,
        "mirror": mirror,
        "checkpoint": writer.origin["checkpoint"],
        "bytes": kept_bytes,
    }


def slice_download(spec: DownloadSpec, receipt_path: Path, downloads: Path) -> SliceWriter:
    receipt = read_json(receipt_path)
    check_stamp(receipt_path, receipt, "download", FORMAT_VERSION)
    resolved = spec.model_copy(update={"checkpoints": (receipt["checkpoint"],)})
    try:
        writer = read_rows(receipt["layout"], Folder(downloads / "prefixes" / receipt["mirror"]), resolved)
    except UserError as error:
        raise UserError(f"{error} Delete {receipt_path} to download it again.") from None
    writer.origin |= {"source": receipt["source"], "bytes": receipt["bytes"]}
    return writer

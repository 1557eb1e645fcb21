"""Fetching the start of a checkpoint's files, and later making a slice from those bytes, offline."""

from contextlib import suppress
from pathlib import Path
from typing import TypedDict, cast

from filelock import FileLock

from atari_pb.data.fingerprints import Fingerprints, files_fingerprint, fingerprints_path, rows_hash
from atari_pb.data.kept_prefix import KeptPrefixes
from atari_pb.data.layouts import read_rows
from atari_pb.data.slice_file import SliceWriter
from atari_pb.data.sources import Sources, place_of
from atari_pb.data.transports import Corrupt, Folder
from atari_pb.errors import UserError
from atari_pb.files import check_stamp, read_json, stamp
from atari_pb.progress import log
from atari_pb.specs.jobs import DownloadSpec, digest
from atari_pb.specs.site import Source

FORMAT_VERSION = 1
UNPROVEN = "from "
"""The prefix of a download's `content` until its transitions are hashed. Until then, its URLs identify it."""


class DownloadReceipt(TypedDict):
    source: str
    layout: str
    mirror: str
    """The folder under `prefixes/`."""
    checkpoint: int
    bytes: int


def download(spec: DownloadSpec, sources: Sources, results: Path | None = None) -> DownloadReceipt:
    """Download enough bytes for `spec.rows` transitions. With `results`, check them against the stored fingerprints."""
    record = fingerprints_path(results, spec) if results and not str(spec.content).startswith(UNPROVEN) else None
    known = Fingerprints.load(record) if record else Fingerprints()
    # A `content` hash comes from one folder, so use that folder even if the game has another source.
    holders = (each for each in sources.listed if known.content_by_folder.get(place_of(each)) == spec.content)
    source = (next(holders, None) if spec.content else None) or sources.choose([spec])
    transport = sources.transport(source)
    files = files_fingerprint(source.layout, transport.root, spec) if isinstance(transport, Folder) else None
    # One folder per source, and per version of local files: equal transitions may compress to different bytes.
    mirror = f"{source.layout}-{digest([source.location, files] if files else source.location)}"
    prefixes = KeptPrefixes(transport, sources.folder / "prefixes" / mirror)
    lock = sources.folder / "prefixes" / mirror / spec.game / f".run{spec.run}-{spec.checkpoints[0]}.lock"
    with FileLock(lock):  # a longer request for the same file may be running
        writer = _read_through(prefixes, source, spec)
        kept_bytes = sum(path.stat().st_size for path in prefixes.files.values())
    if record:
        _check_and_record(record, spec, sources, source, rows_hash(writer), files)
    receipt = DownloadReceipt(
        source=place_of(source),
        layout=source.layout,
        mirror=mirror,
        checkpoint=writer.origin["checkpoint"],
        bytes=kept_bytes,
    )
    return cast(DownloadReceipt, stamp("download", FORMAT_VERSION) | receipt)


def prove(spec: DownloadSpec, first_receipt: Path, sources: Sources, results: Path) -> None:
    """Record whether the sources still give the original transitions. Changed transitions get new file names."""
    known = Fingerprints.load(record := fingerprints_path(results, spec))
    if first_receipt.exists() and known.first_rows is None:
        known.source = read_receipt(first_receipt)["source"]
        with suppress(UserError):  # the prefixes may have been purged
            known.first_rows = rows_hash(slice_download(spec, first_receipt, sources.folder))
    receipt, places = download(spec, sources), list(map(place_of, sources.listed))
    rows = rows_hash(_kept_rows(spec, receipt, sources.folder))
    if known.source:
        known.content_by_folder.setdefault(known.source, None)
    known.content_by_folder[place := receipt["source"]] = None if rows == known.first_rows else rows
    known.source, known.passed_over = place, places[: places.index(place)]
    known.save(record)


def _read_through(prefixes: KeptPrefixes, source: Source, spec: DownloadSpec) -> SliceWriter:
    while True:
        try:
            return read_rows(source.layout, prefixes, spec)
        except Corrupt as problem:
            stale = prefixes.reused
            prefixes.discard()
            if not stale:
                raise
            log(f"{problem} Downloading it afresh.")


def _check_and_record(
    record: Path, spec: DownloadSpec, sources: Sources, source: Source, rows: str, files: str | None
) -> None:
    known, place = Fingerprints.load(record), place_of(source)
    what = f"{place} gives different transitions of {spec.game}, run {spec.run},"
    if files or spec.content:
        named_after = spec.content or known.first_rows
        if named_after not in (None, rows) or known.content_by_files.get(files or "", spec.content) != spec.content:
            raise UserError(f"{what} than were planned. Start the workflow again, with the source you want first.")
    # RL Unplugged and the original files count as one data set, though their transitions are not identical.
    elif known.first_rows not in (None, rows) and (known.layout == source.layout or known.content_by_files):
        raise UserError(
            f"{what} than these results were made from. Choose another paths.results and paths.data, or copy the "
            f"source to a folder. If the difference does not matter, delete {record}."
        )
    if spec.content is None:
        if known.first_rows != rows:  # files that matched the earlier hash must be checked again
            known.content_by_files = {key: content for key, content in known.content_by_files.items() if content}
        known.first_rows, known.layout = rows, source.layout
    if files:
        known.content_by_files[files] = spec.content
    known.content_by_folder[place] = spec.content
    known.source, known.passed_over = place, list(map(place_of, sources.listed[: sources.listed.index(source)]))
    known.save(record)


def read_receipt(path: Path) -> DownloadReceipt:
    receipt = read_json(path)
    check_stamp(path, receipt, "download", FORMAT_VERSION)
    return receipt


def _kept_rows(spec: DownloadSpec, receipt: DownloadReceipt, downloads: Path) -> SliceWriter:
    resolved = spec.model_copy(update={"checkpoints": (receipt["checkpoint"],)})
    return read_rows(receipt["layout"], Folder(downloads / "prefixes" / receipt["mirror"]), resolved)


def slice_download(spec: DownloadSpec, receipt_path: Path, downloads: Path) -> SliceWriter:
    receipt = read_receipt(receipt_path)
    try:
        writer = _kept_rows(spec, receipt, downloads)
    except UserError as error:
        raise UserError(f"{error} Delete {receipt_path} to download it again.") from None
    writer.origin |= {"source": receipt["source"], "bytes": receipt["bytes"]}
    return writer

"""Finding and fetching DQN checkpoints that are stored as `<Game>/<seed>/model_<agent steps>.gz`."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypedDict, cast
from urllib.parse import unquote, urlencode, urlsplit

from filelock import FileLock

from atari_pb.data.gzip_stream import GzipStream
from atari_pb.data.kept_prefix import KeptPrefixes
from atari_pb.data.transports import Corrupt, Folder, Http, Transport
from atari_pb.errors import UserError
from atari_pb.files import check_stamp, read_json, stamp, write_json
from atari_pb.progress import log
from atari_pb.specs.datasets import AgentDownloadSpec
from atari_pb.specs.jobs import Checkpoint
from atari_pb.specs.site import Network

STEPS_PER_CHECKPOINT = 1_000_000
"""Agent steps between two checkpoints of DQN Replay, whose numbering every data set follows."""
_NAME = re.compile(r"(?:(.*)/)?([^/]+)/([0-9]+)/model_([0-9]+)\.gz")
_ALGORITHM = "DQN_modern"
_MOST_BYTES, _MOST_PAGES, _MOST_PAGE_BYTES = 200_000_000, 1000, 20_000_000


class AgentFiles:
    """An index of the checkpoint files below `place`. If it holds several algorithms, DQN_modern is chosen."""

    def __init__(self, names: Iterable[str], place: object) -> None:
        self._place, found = place, [match for name in names if (match := _NAME.fullmatch(name))]
        folders = sorted({match[1] or "." for match in found})
        folders = [folder for folder in folders if folder.split("/")[-1] == _ALGORITHM] or folders
        if not folders:
            raise UserError(f"{place} has no <Game>/<seed>/model_<steps>.gz. Check the data set's location.")
        if len(folders) > 1:
            raise UserError(f"{place} has agents in {folders[0]} and in {folders[1]}. Give one as the location.")
        self.by_game: dict[str, dict[int, dict[int, str]]] = {}
        for match in found:
            if (match[1] or ".") == folders[0] and ".." not in match[0].split("/") and not match[0].startswith("/"):
                self.by_game.setdefault(match[2], {}).setdefault(int(match[3]), {})[int(match[4])] = match[0]

    def nearest(self, game: str, run: int, checkpoint: Checkpoint) -> str:
        """Return the file whose step count is nearest to the checkpoint. `run` selects a seed, cyclically."""
        if game not in self.by_game:
            raise UserError(f"{self._place} has no agent for {game}. Give that game another origin, or exclude it.")
        seeds = sorted(self.by_game[game])
        by_steps = self.by_game[game][seeds[(run - 1) % len(seeds)]]
        wanted = max(by_steps) if checkpoint == "last" else checkpoint * STEPS_PER_CHECKPOINT
        return by_steps[min(by_steps, key=lambda steps: (abs(steps - wanted), -steps))]


def listed_names(url: str, network: Network) -> Iterator[str]:
    """List the objects below `HOST/BUCKET/PREFIX` through Google Cloud Storage's JSON API."""
    parts = urlsplit(url)
    bucket, _, prefix = unquote(parts.path).strip("/").partition("/")
    host = Http(f"{parts.scheme}://{parts.netloc}", network.retries, network.backoff_seconds, network.timeout_seconds)
    query, name = {"prefix": prefix and f"{prefix}/", "fields": "items(name),nextPageToken"}, f"storage/v1/b/{bucket}/o"
    for number in range(_MOST_PAGES):
        content = host.page(name, urlencode(query), _MOST_PAGE_BYTES)
        try:
            page = json.loads(content)
            yield from (item["name"].removeprefix(query["prefix"]) for item in page.get("items", ()))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Corrupt(f"{host.describe(name)} gave no list of objects. Check the data set's location.") from None
        if not page.get("nextPageToken"):
            return
        query["pageToken"] = page["nextPageToken"]
        log(f"listing {host.describe(bucket)}: page {number + 2}")
    raise UserError(f"{host.describe(bucket)} lists more than {_MOST_PAGES:,} pages. Give a longer prefix.")


def unpacked(transport: Transport, name: str) -> bytes:
    with GzipStream(transport, name) as stream:
        return stream.read_all(_MOST_BYTES)


class AgentReceipt(TypedDict):
    source: str
    file: str
    """The path of the agent's file, relative to the download folder."""


def download_agent(spec: AgentDownloadSpec, url: str, network: Network, downloads: Path) -> AgentReceipt:
    """Download the agent nearest to the spec's checkpoint. The listing and each file are fetched only once."""
    transport = Http(url, network.retries, network.backoff_seconds, network.timeout_seconds)
    kept = downloads / "prefixes" / f"agents-{spec.source}"
    with FileLock(kept / ".lock"):
        listing = kept / "listing.json"
        names = read_json(listing) if listing.exists() else list(filter(_NAME.fullmatch, listed_names(url, network)))
        try:
            name = AgentFiles(names, transport.describe("")).nearest(spec.game, spec.run, spec.checkpoint)
        except UserError:
            listing.unlink(missing_ok=True)  # the bucket may have been filled since
            raise
        if not listing.exists():
            write_json(listing, names)
    with FileLock(kept / f".{spec.game}.lock"):
        prefixes = KeptPrefixes(transport, kept)
        try:
            unpacked(prefixes, name)
        except Corrupt:
            prefixes.discard()
            raise
    receipt = AgentReceipt(source=transport.describe(name), file=(kept / name).relative_to(downloads).as_posix())
    return cast(AgentReceipt, stamp("agent download", 1) | receipt)


def downloaded_agent(receipt_path: Path, downloads: Path) -> tuple[bytes, str]:
    """Return the decompressed checkpoint and the URL that it came from."""
    check_stamp(receipt_path, receipt := read_json(receipt_path), "agent download", 1)
    try:
        return unpacked(Folder(downloads), receipt["file"]), receipt["source"]
    except UserError as error:
        raise UserError(f"{error} Delete {receipt_path} to download it again.") from None

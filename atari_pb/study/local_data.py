"""Add a content hash to a download's file name when its transitions differ from the first download.

Every planning process must compute the same names, including those on cluster nodes. A process that cannot read a
folder therefore uses the fingerprint last recorded for it.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from atari_pb.data.download import UNPROVEN, read_receipt, slice_download
from atari_pb.data.fingerprints import Fingerprints, files_fingerprint, fingerprints_path, rows_hash
from atari_pb.data.layouts import layout_named, read_rows, requests_of
from atari_pb.data.sources import place_of
from atari_pb.data.transports import Folder, Unavailable
from atari_pb.errors import UserError
from atari_pb.progress import log
from atari_pb.specs.jobs import DownloadSpec, digest
from atari_pb.specs.site import Site, Source


class LocalData:
    def __init__(self, sources: Sequence[Source], site: Site) -> None:
        self._site, self._downloads = site, site.data / "downloads"
        self._sources, self._places = sources, list(map(place_of, sources))
        self._folders = {place_of(source): Path(place_of(source)) for source in sources if source.is_folder}
        self._has_results = (site.results / "encoders").exists() or (site.data / "slices").exists()
        self.unproven: list[tuple[DownloadSpec, Path]] = []
        """Downloads that may now come from a URL whose data was never checked, each with its original receipt."""

    def named(self, spec: DownloadSpec, receipt: Path) -> DownloadSpec:
        """Return `spec`, adding a content hash if the data differs from the first download (see its `receipt`)."""
        record = fingerprints_path(self._site.results, spec)
        known = Fingerprints.load(record)
        if known.source is None and receipt.exists():  # from release 0.1
            known.source = read_receipt(receipt)["source"]
            known.passed_over = self._places[: self._places.index(known.source)] if known.source in self._places else []
        if known.source is None and not known.content_by_files and not self._has_results:
            return spec
        for source, place in zip(self._sources, self._places, strict=True):
            if place in known.passed_over and known.source in self._places:
                continue
            if source.is_folder:
                with suppress(Unavailable):
                    self._refresh(source, place, spec, receipt, known, record)
            elif place not in known.content_by_folder and known.source not in (None, place):
                self.unproven.append((spec, receipt))
                return spec.model_copy(update={"content": UNPROVEN + digest(self._places)})
            if place in known.content_by_folder or (place == known.source and not source.is_folder):
                content = known.content_by_folder.get(place)
                return spec.model_copy(update={"content": content}) if content else spec
        return spec

    def _refresh(
        self, source: Source, place: str, spec: DownloadSpec, receipt: Path, known: Fingerprints, record: Path
    ) -> None:
        """Update the folder's fingerprint in `known`, if the folder has the files."""
        files = files_fingerprint(source.layout, self._folders[place], spec)
        if files is None:
            return
        if files not in known.content_by_files:
            known.content_by_files[files] = self._content(source, files, spec, receipt, known)
        elif known.content_by_folder.get(place, "") == known.content_by_files[files]:
            return
        known.content_by_folder[place] = known.content_by_files[files]
        with suppress(OSError):  # allow reports on a read-only results folder
            known.save(record)

    def _content(
        self, source: Source, files: str, spec: DownloadSpec, receipt: Path, known: Fingerprints
    ) -> str | None:
        folder = self._folders[place_of(source)]
        if receipt.exists():
            if self._starts_as_kept(source.layout, folder, spec, receipt):
                return None
            if known.first_rows is None:
                with suppress(UserError):  # the downloaded starts of the files may have been deleted
                    known.first_rows = rows_hash(slice_download(spec, receipt, self._downloads))
        if known.first_rows is None:  # the original data is gone, so assume that the first files seen held it
            first = [each.partition("-")[0] for each, content in known.content_by_files.items() if content is None]
            if not first or files.partition("-")[0] in first:
                return None
        log(f"{folder} has new files of {spec.game}, run {spec.run}. Comparing their data with the earlier ones.")
        try:
            rows = rows_hash(read_rows(source.layout, Folder(folder), spec))
        except Unavailable:
            raise
        except UserError as error:
            raise UserError(f"{error} Fix that folder, or take it out of data.sources.") from None
        return None if rows == known.first_rows else rows

    def _starts_as_kept(self, layout_name: str, folder: Path, spec: DownloadSpec, receipt_path: Path) -> bool:
        """Whether each file begins with the bytes downloaded earlier. Comparing bytes is much faster than decoding."""
        receipt, layout = read_receipt(receipt_path), layout_named(layout_name)
        kept = self._downloads / "prefixes" / receipt["mirror"]
        tried = requests_of(spec)[: spec.checkpoints.index(receipt["checkpoint"]) + 1]
        names = [name for request in tried for name in (*layout.main_files(request), *layout.other_files(request))]
        found = [name for name in names if (folder / name).exists()]
        return (
            bool(found)
            and found == [name for name in names if (kept / name).exists()]
            and all(_starts_with(folder / name, (kept / name).read_bytes()) for name in found)
        )


def _starts_with(file: Path, prefix: bytes) -> bool:
    with file.open("rb") as opened:
        return opened.read(len(prefix)) == prefix

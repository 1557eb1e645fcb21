"""Receipts: hashes of each report part's inputs. They replace file times, which are unreliable in copied folders."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from atari_pb import __version__
from atari_pb.config.active_settings import essence
from atari_pb.errors import UserError
from atari_pb.files import sha256_of, write_text
from atari_pb.report.contents import outputs_of
from atari_pb.report.output import PAGE, SCORES, files_of
from atari_pb.report.reports import Reports

FOLDER = "receipts"
_PURGEABLE = ("pretrain", "initialise", "import_encoder", "sample_frames")


class Receipt(BaseModel):
    study: str
    """The hash of the settings and of the runs' file names, which also depend on user-supplied code and weights."""
    read: dict[str, str]
    """Hashes of the inputs."""
    files: dict[str, str]
    """Hashes of the part's own files."""
    warnings: list[str]


def _hash(texts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()


def _content(path: Path) -> str:
    """Hash a file, or return "" if it is unreadable. For safetensors, hash only the header, which hashes the rest."""
    try:
        with path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little") if path.suffix == ".safetensors" else -1
            return hashlib.sha256(file.read(min(size, 1 << 27))).hexdigest()
    except OSError:
        return ""


def _receipt_path(folder: Path, part: str) -> Path:
    return folder / FOLDER / f"{part}.json"


def read_receipt(folder: Path, part: str) -> Receipt | None:
    try:
        return Receipt.model_validate_json(_receipt_path(folder, part).read_bytes())
    except (OSError, ValidationError):
        return None


def parts_in(folder: Path, study: str, variants: Iterable[str]) -> list[str]:
    """List the parts that have a receipt in the folder, or a file that this study would write."""
    kept = [path.relative_to(folder / FOLDER).as_posix() for path in (folder / FOLDER).rglob("*.json")]
    named = [SCORES, PAGE, *(output.part for output in outputs_of(study, variants))]
    present = {part for part in named if any((folder / name).exists() for name in files_of(part))}
    return sorted(present | {name.removesuffix(".json") for name in kept})


def removable(folder: Path, part: str) -> list[Path]:
    """Return the part's files and its receipt. A file that the user has edited is kept, and so is its receipt."""
    receipt, names = read_receipt(folder, part), [name for name in files_of(part) if (folder / name).is_file()]
    ours = [folder / name for name in names if not receipt or receipt.files.get(name) == sha256_of(folder / name)]
    return ours + ([_receipt_path(folder, part)] if len(ours) == len(names) else [])


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Lock the folder, so that no other command writes a report into it."""
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(folder / FOLDER / "lock", blocking=False, fallback_to_soft=False))
        except Timeout:
            raise UserError(
                f"Another command is making its report in {folder}. Wait for it, or give this study a "
                "paths.results of its own; paths.data can stay shared."
            ) from None
        except OSError:  # some cluster file systems have no locks
            pass
        yield


class Receipts:
    """The receipts of one study in one folder. Input hashes are cached, so use an instance for one command only."""

    def __init__(self, reports: Reports, folder: Path | None = None) -> None:
        self._reports, self.folder = reports, folder or reports.folder
        self._content, self.inputs = cache(_content), cache(self._inputs)

    @cached_property
    def _study(self) -> str:
        study = self._reports.study
        names = (job.path.name for job in study.everything)
        return _hash([__version__, essence(study.settings), str(study.departures or ""), *names])

    def _inputs(self, part: str) -> dict[str, str]:
        """Hash a part's inputs. Encoders and images are hashed separately, so deleting them outdates nothing."""
        reports, content = self._reports, self._content
        jobs = reports.needs(part)
        runs = [job for job in jobs if job.rule not in _PURGEABLE]
        others = {job for job in jobs if job.rule in _PURGEABLE}
        others.update(encoder for job in runs for encoder in job.inputs.get("encoder", ()))
        read = {"runs": _hash(content(job.path) for job in runs)}
        read |= dict(sorted((job.name, content(job.path)) for job in others if content(job.path)))
        if part in reports.outputs and reports.outputs[part].reads_costs:
            read["costs"] = _hash(map(content, reports.study.costs.values()))
        return read

    def _read(self, part: str) -> dict[str, str]:
        return self.inputs(part) | (self._files(*self._reports.parts) if part == PAGE else {})

    def _files(self, *parts: str) -> dict[str, str]:
        return {name: _content(self.folder / name) for part in parts for name in files_of(part)}

    def is_current(self, part: str) -> bool:
        receipt = read_receipt(self.folder, part)
        return (
            receipt is not None
            and (receipt.study, receipt.files) == (self._study, self._files(part))
            and self._read(part).items() <= receipt.read.items()
        )

    def write(self, part: str, warnings: Iterable[str] = ()) -> None:
        receipt = Receipt(study=self._study, read=self._read(part), files=self._files(part), warnings=list(warnings))
        write_text(_receipt_path(self.folder, part), receipt.model_dump_json(indent=1))

    def outdated(self, parts: Iterable[str], wanted: Collection[str], same_settings: bool = False) -> list[Path]:
        """Return the files of those `parts` that are not wanted, or were made with other settings.

        Files from release 0.1 have no receipt, so they are kept only if `same_settings` is true.
        """

        def stays(part: str) -> bool:
            receipt = read_receipt(self.folder, part)
            return part in wanted and (receipt.study == self._study if receipt else same_settings)

        return [path for part in parts if not stays(part) for path in removable(self.folder, part)]

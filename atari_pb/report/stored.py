"""Reading a study's stored runs and encoders, and rejecting files whose contents do not match their names."""

import math
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np

from atari_pb.errors import UserError
from atari_pb.files import Header, check_stamp, read_json, read_tensor_header
from atari_pb.report.results import DIAGNOSTICS
from atari_pb.scenarios.offline_bc import OFFLINE_BC
from atari_pb.scenarios.run_file import read_run
from atari_pb.specs.jobs import misnamed
from atari_pb.study.arm import Run
from atari_pb.study.imports import imported_as
from atari_pb.study.jobs import Job
from atari_pb.study.study import Study

_MOST_NAMED = 4


@dataclass(frozen=True)
class Record:
    """A compact summary of a run's or a reference's file, since thousands are held in memory at once."""

    score: float
    episodes: int
    cut_off: int
    diagnostics: dict[str, float]
    """The diagnostics that the run recorded."""
    parameters: int | None
    curve: np.ndarray
    """The learning curve, as [steps, values]."""
    slices: list[Header]
    layouts: dict[str, str]
    """By game, the file layout of the downloaded data that the run or its encoder was trained on."""
    weights: str | None
    """The hash of the encoder weights that the run used."""
    versions: dict[str, str]
    imported_as: str | None
    """The name of the imported encoder file that the run used. One user-supplied encoder may have several files."""


def _record(job: Job) -> Record | None:
    if not job.path.exists():
        return None
    run = read_run(job.path, job.spec)
    encoder, slices = run.get("encoder", {}), run.get("slices", [])
    fitted = {"training_accuracy": run["curve"][-1][1]} if job.rule == OFFLINE_BC.name and run.get("curve") else {}
    return Record(
        score=run["score"],
        episodes=len(run["episodes"]),
        cut_off=sum(episode["cut_off"] for episode in run["episodes"]),
        diagnostics={key: run[key] for key in DIAGNOSTICS if key in run} | fitted,
        parameters=run.get("sizes", {}).get("parameters"),
        curve=np.array(run.get("curve", []), float).reshape(-1, 2).T,
        slices=slices,
        layouts=encoder.get("layouts", {}) | {piece["game"]: piece["layout"] for piece in slices if "layout" in piece},
        weights=encoder.get("sha256"),
        versions=run.get("versions", {}),
        imported_as=encoder.get("imported_as"),
    )


def _checked(job: Job, header: Header, kind: str, version: int) -> Header:
    check_stamp(job.path, header, kind, version)
    if not job.spec.made(header.get("settings")):
        raise misnamed(job.path)
    return header


def _encoder(job: Job) -> Header | None:
    return _checked(job, read_tensor_header(job.path), "encoder", 2) if job.path.exists() else None


def has_other_held_out(job: Job, header: Header) -> bool:
    """Whether the encoder recorded other held-out data than its job now has. The file name does not show this."""
    recorded = [each["name"] for each in header.get("held_out", ())]
    planned = job.inputs.get("held_out")  # a baseline's shipped encoder has none
    return "held_out" in header and planned is not None and recorded != [each.name for each in planned]


class Stored:
    """A cached reader of result files, to be used for one command only. It returns None for a missing file."""

    def __init__(self) -> None:
        self.run, self.encoder = cache(_record), cache(_encoder)
        self.eigencams: dict[Job, dict[str, np.ndarray]] = {}
        """Eigen-CAM maps by encoder and game, for the figures that share them."""

    def score(self, job: Job) -> float:
        record = self.run(job)
        return record.score if record else math.nan

    def pretraining_loss(self, job: Job) -> float:
        header = self.encoder(job) if job.rule == "pretrain" else None
        if not header or has_other_held_out(job, header):
            return math.nan
        return header["history"][-1].get("held_out_loss", math.nan)

    def probe(self, job: Job) -> Header:
        return _checked(job, read_json(job.path), "probe", 2)

    def layouts(self, encoders: Iterable[Job]) -> dict[str, str]:
        headers = filter(None, map(self.encoder, encoders))
        return {game: layout for header in headers for game, layout in header.get("layouts", {}).items()}

    def slices(self, study: Study) -> list[Header]:
        """List the slices that were trained on, from encoder and run files, since the slices may have been deleted."""
        groups = [header["slices"] for header in filter(None, map(self.encoder, study.pretrained()))]
        groups += [record.slices for record in self.runs(study.runs) if record]
        slices = {piece["sha256"]: piece for group in groups for piece in group}
        return sorted(slices.values(), key=lambda piece: (piece["game"], piece["name"]))

    def runs(self, runs: Sequence[Run]) -> list[Record | None]:
        records = [self.run(run.job) for run in runs]
        used: dict[Job, dict[str, list[Job]]] = {}
        for run, record in zip(runs, records, strict=True):
            if record and record.weights and record.imported_as == imported_as(run.encoder):
                used.setdefault(run.encoder, {}).setdefault(record.weights, []).append(run.job)
        for encoder, by_weights in used.items():
            self._check_weights(encoder, by_weights)
        return records

    def versions(self, runs: Sequence[Run]) -> dict[str, list[str]]:
        """Return, for each package, the versions that produced these runs."""
        made = [record.versions for record in self.runs(runs) if record]
        return {name: sorted({each[name] for each in made if name in each}) for name in dict.fromkeys(chain(*made))}

    def _check_weights(self, encoder: Job, used: dict[str, list[Job]]) -> None:
        """Check that all runs used the same weights. Retraining may change an encoder without renaming its runs."""
        header = self.encoder(encoder)
        right = header["sha256"] if header else max(used, key=lambda weights: len(used[weights]))
        if not (others := [weights for weights in used if weights != right]):
            return
        paths = list(dict.fromkeys(job.path for weights in others for job in used[weights]))
        patterns = " ".join(f"-e {weights[:16]}" for weights in others)
        search = f"grep -rl {patterns} {shlex.quote(str(paths[0].parents[2]))}"
        named = ", ".join(map(str, paths)) if len(paths) <= _MOST_NAMED else f"those that `{search}` lists"
        cause = f"than {encoder.path} has now" if header else f"than the other runs of {encoder.name}"
        raise UserError(f"Some runs used other weights {cause}. Delete them, and they will be made again: {named}")

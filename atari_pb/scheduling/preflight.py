"""The checks that come before any costly job: each game has a source, each objective can train its
backbone, and there is a GPU.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from atari_pb.specs.jobs import DownloadSpec, digest
from atari_pb.study.jobs import Job, names_digest, unfinished
from atari_pb.study.study import Study


def downloads_among(jobs: Iterable[Job]) -> dict[str, list[DownloadSpec]]:
    """Return a one-transition request for each DQN Replay file that the jobs download, by game."""
    needs: dict[str, set[tuple[int, tuple[int, ...]]]] = {}
    for job in jobs:
        if job.rule == "download" and not job.extras.dataset and isinstance(spec := job.spec, DownloadSpec):
            needs.setdefault(spec.game, set()).add((spec.run, spec.checkpoints))
    return {
        game: [DownloadSpec(game=game, run=run, checkpoints=checkpoints, rows=1) for run, checkpoints in sorted(files)]
        for game, files in needs.items()
    }


class Preflight:
    """The checks of one study. Their files are named after its Snakemake target."""

    def __init__(self, study: Study, finished: Callable[[Job], bool]) -> None:
        self._study, self._finished = study, finished

    @cached_property
    def _left(self) -> list[Job]:
        return unfinished(self._study.everything, self._finished)

    @cached_property
    def trials_left(self) -> list[Job]:
        return [job for job in self._left if job.rule == "try_backbone"]

    @cached_property
    def downloads_left(self) -> bool:
        return bool(downloads_among(self._left))

    @cached_property
    def probed_path(self) -> Path:
        study = self._study
        downloads = sorted(
            f"{job.path.parent.name}/{job.name}" for job in study.jobs.values() if job.rule == "download"
        )
        sources = [source.model_dump() for source in study.settings.data.sources]
        return study.site.data / "downloads" / f"sources-{study.name}-{digest([downloads, sources])}.json"

    @cached_property
    def dataset_samples(self) -> list[Job]:
        """One unfinished slice job per game of each entry of `datasets`, to check early that the data is readable."""
        left = self._left if self._study.settings.datasets else []
        slices = (job for job in reversed(left) if job.extras.dataset and job.path.suffix == ".slice")
        return list({(job.extras.dataset, job.path.parent): job for job in slices}.values())

    @cached_property
    def datasets_path(self) -> Path:
        study = self._study
        return study.site.results / "logs" / f"datasets_read-{study.name}-{names_digest(self.dataset_samples)}"

    @cached_property
    def no_gpu_path(self) -> Path:
        """A file that is never made: its rule prints the cost of training without a GPU, and fails."""
        return self._study.site.results / "logs" / f"gpu_found-{self._study.name}"

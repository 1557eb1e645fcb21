"""The checks that come before any costly job: each game has a source, each objective can train its
backbone, and there is a GPU.
"""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from atari_pb.specs.jobs import DownloadSpec, digest
from atari_pb.study.jobs import Job, names_digest, unfinished
from atari_pb.study.study import Study


class Gates:
    """Those of one study, which the Snakemake target `target` makes."""

    def __init__(self, study: Study, target: str, finished: Callable[[Job], bool]) -> None:
        self._study, self.target, self._finished = study, target, finished

    @cached_property
    def _left(self) -> list[Job]:
        return unfinished(self._study.jobs_for(self._study.runs), self._finished)

    @cached_property
    def trials_left(self) -> list[Job]:
        return [job for job in self._left if job.rule == "try_backbone"]

    @cached_property
    def downloads_left(self) -> dict[str, list[tuple[int, ...]]]:
        """By game: a run, and the checkpoints to try for it."""
        needs: dict[str, set[tuple[int, ...]]] = {}
        for job in self._left:
            if job.rule == "download" and not job.extras.dataset and isinstance(spec := job.spec, DownloadSpec):
                needs.setdefault(spec.game, set()).add((spec.run, *spec.checkpoints))
        return {game: sorted(files) for game, files in needs.items()}

    @cached_property
    def probed_path(self) -> Path:
        study = self._study
        downloads = sorted(
            f"{job.path.parent.name}/{job.name}" for job in study.jobs.values() if job.rule == "download"
        )
        sources = [source.model_dump() for source in study.settings.data.sources]
        return study.site.data / "downloads" / f"sources-{self.target}-{digest([downloads, sources])}.json"

    @cached_property
    def dataset_samples(self) -> list[Job]:
        """One slice that is still to be made, for each game of each entry of `datasets`."""
        left = (
            unfinished(self._study.jobs_for(self._study.runs), self._finished) if self._study.settings.datasets else []
        )
        slices = (job for job in reversed(left) if job.extras.dataset and job.path.suffix == ".slice")
        return list({(job.extras.dataset, job.path.parent): job for job in slices}.values())

    @cached_property
    def datasets_path(self) -> Path:
        return self._study.site.results / "logs" / f"datasets_read-{self.target}-{names_digest(self.dataset_samples)}"

    @cached_property
    def no_gpu_path(self) -> Path:
        """Never made: its rule prints the cost of going on without a GPU, and fails."""
        return self._study.site.results / "logs" / f"gpu_found-{self.target}"

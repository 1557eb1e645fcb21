"""Learn policies on one encoder, in any scenario, and play: the job's own run, and those of its companions."""

import shutil
import traceback
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from atari_pb.data.slice_file import Slice
from atari_pb.errors import UserError
from atari_pb.files import Header, atomic_path, write_bytes
from atari_pb.models.fingerprint import save_network
from atari_pb.progress import log
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.fine_tune import FineTuned, fine_tune_together
from atari_pb.scenarios.open_data.starts import Starts
from atari_pb.scenarios.policy_file import save_policy, sizes
from atari_pb.scenarios.run_file import write_run
from atari_pb.scripts.job import Invocation, record_cost
from atari_pb.study.jobs import policy_path, trained_encoder_path
from atari_pb.study.sharing import DATA_ROLES, companion_role, delivered_path, error_path, waiting_path
from atari_pb.suites import suite_of
from atari_pb.training.workspace import Workspace


class _Data(NamedTuple):
    slices: list[Slice]
    held_out: list[Slice]
    starts: Starts | None


def _write(path: Path, run: Invocation, result: FineTuned, data: _Data, encoder: Header, workspace: Workspace) -> None:
    scenario = SCENARIOS[run.extras.scenario]
    spec, policy = run.spec(scenario.spec), result.policy
    if scenario.leaves_encoder and spec.trains_backbone:
        save_network(trained_encoder_path(run.output), policy.backbone, encoder, settings=run.settings)
    if workspace.compute.keep_policies:
        save_policy(policy_path(run.output), spec, policy)
    # The same encoder may come as a module, a file or a function, and each of those has its own file.
    suffix = run.inputs["encoder"][0].stem.rpartition("-")[2]
    through = {"imported_as": f"foreign-{suffix}"} if encoder["settings"].get("behaviour") else {}
    write_run(
        path,
        result.episodes,
        data.starts,
        curve=result.curve,
        **({"held_out_accuracy": result.held_out_accuracy} if result.held_out_accuracy is not None else {}),
        slices=[piece.summary() for piece in data.slices],
        settings=run.settings,
        encoder={"sha256": encoder["sha256"], "layouts": encoder.get("layouts", {})} | through,
        sizes=sizes(policy.backbone, policy.head, policy.observations),
        **suite_of(spec.emulator.game).provenance(spec.emulator.game, workspace.roms),
        **workspace.hardware.describe(),
    )
    workspace.resume().discard()


def _described(error: Exception) -> str:
    return f"error: {error}\n" if isinstance(error, UserError) else "".join(traceback.format_exception(error))


def _hand_over(job: Invocation, errors: dict[Path, Exception]) -> None:
    """Leave each companion's job its error. If this one's own run failed, theirs never start, so do their part."""
    for output in job.extras.companions:
        if output in errors:
            log(f"warning: {output} failed: {errors[output]}")
            if job.output not in errors:
                write_bytes(error_path(job.site, output), _described(errors[output]).encode())
        elif job.output in errors and (waiting := waiting_path(job.site, output)).exists():
            with atomic_path(output) as temporary:
                shutil.copyfile(waiting, temporary)
            waiting.rename(delivered_path(job.site, output))


def main(job: Invocation) -> None:
    scenario = SCENARIOS[job.extras.scenario]
    backbone, encoder = job.encoder()

    @cache
    def opened(slices: str, held_out: str, starts: str) -> _Data:
        return _Data(job.slices(slices), job.slices(held_out), job.starts(starts))

    hardware = job.workspace().hardware
    # Its own run waits under another name, since Snakemake deletes the output of a job that is killed.
    own = waiting_path(job.site, job.output).with_suffix(".own")
    runs: list[tuple[Path, Invocation, _Data]] = []
    errors: dict[Path, Exception] = {}
    for output, changes in {job.output: {}, **job.extras.companions}.items():
        path = own if output == job.output else waiting_path(job.site, output)
        for held in filter(Path.exists, (path.with_suffix(".own"), delivered_path(job.site, output))):
            held.rename(path)
        if not path.exists():
            run = replace(job, output=output, settings=job.settings | changes)
            roles = (companion_role(role, run.spec(scenario.spec)) if changes else role for role in DATA_ROLES)
            try:
                runs.append((path, run, opened(*roles)))
            except UserError as error:
                errors[output] = error
    if runs:
        specs, workspaces = (
            [run.spec(scenario.spec) for _, run, _ in runs],
            [run.workspace(hardware) for _, run, _ in runs],
        )
        by_game = {spec.emulator.game: data for spec, (*_, data) in zip(specs, runs, strict=True)}
        held_out = {game: data.held_out[0] for game, data in by_game.items() if data.held_out}
        starts = {game: data.starts.states for game, data in by_game.items() if data.starts}
        slices = [data.slices for *_, data in runs]
        for number, outcome in fine_tune_together(specs, backbone, slices, workspaces, encoder, held_out, starts):
            path, run, data = runs[number]
            if isinstance(outcome, Exception):
                errors[run.output] = outcome
                continue
            _write(path, run, outcome, data, encoder, workspaces[number])
            if path != own:
                record_cost(run, 0.0)  # its time is in this job's
    _hand_over(job, errors)
    if job.output in errors:
        raise errors[job.output]
    job.output.parent.mkdir(parents=True, exist_ok=True)
    own.touch()
    shutil.move(own, job.output)

"""Fine-tune and evaluate a group of runs on one encoder, in any scenario. Each run is saved when it ends."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from atari_pb.data.slice_file import Slice
from atari_pb.errors import UserError
from atari_pb.files import Header
from atari_pb.models.behaviour import save_network
from atari_pb.progress import log
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.fine_tune import FineTuned, fine_tune_together
from atari_pb.scenarios.open_data.starts import Starts
from atari_pb.scenarios.policy_file import save_policy, sizes
from atari_pb.scenarios.run_file import write_run
from atari_pb.scheduling.job_logs import share_log
from atari_pb.scripts.job import Invocation, record_cost
from atari_pb.study.jobs import DATA_ROLES, log_path, policy_path, role_in_group, trained_encoder_path
from atari_pb.suites import suite_of
from atari_pb.training.guards import objective_behaviour, try_backbone
from atari_pb.training.workspace import Workspace
from atari_pb.user_code.asking import errors_explained
from atari_pb.user_code.loading import neighbours_importable
from atari_pb.wording import first_few


class _Data(NamedTuple):
    slices: list[Slice]
    held_out: list[Slice]
    starts: Starts | None


def _write(run: Invocation, result: FineTuned, data: _Data, encoder: Header, workspace: Workspace) -> None:
    scenario = SCENARIOS[run.extras.scenario]
    spec, policy = run.spec(scenario.spec), result.policy
    if scenario.leaves_encoder and spec.trains_backbone:
        save_network(trained_encoder_path(run.output), policy.backbone, encoder, settings=run.settings)
    if workspace.compute.keep_policies:
        save_policy(policy_path(run.output), spec, policy)
    # One encoder may be imported from a module, a file or a function, so record which import this run used.
    suffix = run.inputs["encoder"][0].stem.rpartition("-")[2]
    through = {"imported_as": f"foreign-{suffix}"} if encoder["settings"].get("behaviour") else {}
    write_run(
        run.output,
        result.episodes,
        data.starts,
        curve=result.curve,
        **result.diagnostics,
        slices=[piece.summary() for piece in data.slices],
        settings=run.settings,
        encoder={"sha256": encoder["sha256"], "layouts": encoder.get("layouts", {})} | through,
        sizes=sizes(policy.backbone, policy.head, policy.observations),
        **suite_of(spec.emulator.game).provenance(spec.emulator.game, workspace.roms),
        **workspace.hardware.describe(),
    )
    workspace.resume().discard()


def _fail(errors: dict[Path, Exception], runs: int) -> None:
    """Re-raise an unexpected exception, or else raise one UserError that lists each cause with its runs."""
    by_cause: dict[str, list[str]] = {}
    for output, error in errors.items():
        log(f"warning: {output} failed: {error}")
        by_cause.setdefault(str(error), []).append(f"{output.parent.name}/{output.stem}")
    for error in errors.values():
        if not isinstance(error, UserError) or (len(by_cause), len(errors)) == (1, runs):
            raise error
    raise UserError("\n".join(f"{cause}\n    in {first_few(names, 3)}" for cause, names in by_cause.items()))


def main(job: Invocation) -> None:
    with errors_explained(file) if (file := job.extras.file) else nullcontext(), neighbours_importable(file):
        _make_runs(job)


def _make_runs(job: Invocation) -> None:
    scenario = SCENARIOS[job.extras.scenario]
    left = {output: own for output, own in {job.output: {}, **job.extras.group}.items() if not output.exists()}
    share_log(log_path(job.site, job.output), [log_path(job.site, output) for output in left])
    backbone, encoder = job.encoder()
    if (file := job.extras.file) and (first := job.spec(scenario.spec)).finetuner:
        tried, game = first.finetuner_spec(), first.emulator.game
        job.unchanged_source(first.finetuner.code, file)
        if job.extras.behaviour:
            job.check_behaviour(objective_behaviour(file, tried, min(suite_of(game).tasks)), file)
        try_backbone(tried, [game], file, backbone, job.site.compute, processes=1)

    @cache
    def opened(slices: str, held_out: str, starts: str) -> _Data:
        for path in (path for role in (slices, held_out, starts) for path in job.inputs.get(role, ())):
            if not path.exists():  # the group's job started because its other runs were ready
                raise UserError(f"{path} is missing: its job failed, or it was deleted.")
        return _Data(job.slices(slices), job.slices(held_out), job.starts(starts))

    hardware = job.workspace().hardware
    runs: list[tuple[Invocation, _Data]] = []
    errors: dict[Path, Exception] = {}
    for output, changes in left.items():
        run = replace(job, output=output, settings=job.settings | changes)
        roles = (role_in_group(role, run.spec(scenario.spec)) if changes else role for role in DATA_ROLES)
        try:
            runs.append((run, opened(*roles)))
        except UserError as error:
            errors[output] = error
    if runs:
        specs, workspaces = [run.spec(scenario.spec) for run, _ in runs], [run.workspace(hardware) for run, _ in runs]
        by_game = {spec.emulator.game: data for spec, (_, data) in zip(specs, runs, strict=True)}
        held_out = {game: data.held_out[0] for game, data in by_game.items() if data.held_out}
        starts = {game: data.starts.states for game, data in by_game.items() if data.starts}
        slices = [data.slices for _, data in runs]
        for number, outcome in fine_tune_together(specs, backbone, slices, workspaces, encoder, held_out, starts):
            run, data = runs[number]
            if isinstance(outcome, Exception):
                errors[run.output] = outcome
                continue
            _write(run, outcome, data, encoder, workspaces[number])
            if run.output != job.output:
                record_cost(run, 0.0)  # the time is charged to the group's first run
    if errors:
        _fail(errors, len(left))

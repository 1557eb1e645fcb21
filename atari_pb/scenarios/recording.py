"""Training an agent in order to record pre-training data."""

import torch
from torch import nn

from atari_pb.data.slice_file import SliceWriter
from atari_pb.files import Header
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.loop import train
from atari_pb.scenarios.networks import NetworkPolicy
from atari_pb.specs.jobs import RecordSpec, TeacherSpec
from atari_pb.suites import TASKS, suite_of
from atari_pb.suites.recording import record
from atari_pb.training.workspace import Workspace


def record_agent(spec: RecordSpec, backbone: nn.Module, workspace: Workspace, encoder: Header) -> SliceWriter:
    """Train an agent. Return its training transitions if the scenario keeps them, or else its final rollouts."""
    scenario = SCENARIOS[spec.scenario]
    run, resume = scenario.spec.model_validate(spec.run), workspace.resume(spec, [encoder])
    emulator = run.emulator
    with torch.random.fork_rng(devices=[]):
        trainer = scenario.trainer(run, backbone, (), workspace)
        train(trainer, resume, workspace.tensorboard)
    if (writer := trainer.experience()) is None:
        policy = NetworkPolicy(*trainer.networks(), TASKS[emulator.game].observations, workspace.hardware, trainer.seed)
        playing = TeacherSpec(emulator=emulator, run=run.seed, checkpoint="last", rows=spec.rows, epsilon=0)
        writer = record(playing, spec.scenario, lambda _, stack, last: policy(stack, 0, *last or ()), workspace.roms)  # type: ignore[arg-type]
    engine = suite_of(emulator.game).provenance(emulator.game, workspace.roms)
    writer.origin = {"kind": spec.scenario, "preset": emulator.preset, **engine}
    return writer

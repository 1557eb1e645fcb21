"""Open data: a step of a player's training, of its log and of the replay, each beside a plain step of the emulator."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from atari_pb import AtariEnv
from atari_pb.config.loading import load_settings, shipped_workflow
from atari_pb.scenarios.open_data import LogSpec, PlayerSpec
from atari_pb.scenarios.open_data.action_log import log_actions
from atari_pb.scenarios.open_data.player import Player, PlayerTrainer, train_player
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.specs.site import Compute
from atari_pb.specs.validation import overridden
from atari_pb.training.workspace import Workspace
from benchmarks.measuring import cores, side_by_side
from benchmarks.table import Row

GAME = EmulatorSpec(game="MsPacman", preset="dopamine", max_steps=27_000)
ROWS = 3000


def measure() -> Iterator[Row]:
    settings, workspace = load_settings(shipped_workflow()).open_data, Workspace(Compute(device="cpu"))
    assert settings is not None
    spec = PlayerSpec(emulator=GAME, ppo=settings.ppo, width=settings.width, seed=0)
    short, trainer = overridden(spec, {"ppo": {"steps": 1}}, ""), PlayerTrainer(spec, workspace)
    playing = LogSpec(emulator=GAME, player="", run=1, checkpoint="last", rows=ROWS, temperature=1)
    with cores(1), tempfile.TemporaryDirectory() as folder, trainer.running():
        train_player(short, path := Path(folder) / f"ppo-{short.suffix()}.safetensors", workspace)
        log, env = log_actions(playing, Player(path, playing)), AtariEnv.from_spec(GAME)

        def plainly() -> None:
            env.reset(seed=log.seed)
            for action in log.actions[:ROWS]:
                if env.step(action)[2]:
                    env.reset()

        plain, *seconds = side_by_side(
            plainly, trainer.step, lambda: log_actions(playing, Player(path, playing)), lambda: log.replay(ROWS)
        )
    steps = {"PPO training": spec.ppo.iteration_steps, "logging": len(log.actions), "replaying": ROWS}
    for (stage, count), taken in zip(steps.items(), seconds, strict=True):
        ours, theirs = count / taken, ROWS / plain
        yield Row(f"open data, {stage}", f"{ours:,.0f} steps/s", f"{theirs:,.0f} steps/s", ours / theirs)

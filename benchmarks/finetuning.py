"""Fine-tuning on the frozen ResNet-50: one Rainbow update, and whole runs worked out from a few steps of each phase."""

import math
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from atari_pb.models.backbones import seeded_backbone
from atari_pb.scenarios.offline_bc import OFFLINE_BC
from atari_pb.scenarios.offline_bc.trainer import CloningTrainer
from atari_pb.scenarios.rainbow.agent import RainbowAgent
from atari_pb.specs.site import Compute
from atari_pb.study.study import Study
from atari_pb.suites.atari.environment import AtariEnv
from atari_pb.suites.atari.games import OBSERVATIONS
from atari_pb.training.workspace import Workspace
from benchmarks.inputs import paper_settings, random_play
from benchmarks.measuring import cores, seconds, side_by_side
from benchmarks.table import Row

GAME, VIEWS, FEW = "Seaquest", 4, 16
CPU = Workspace(Compute(device="cpu"))


def spec_of(scenario: str, **settings: Any) -> Any:
    one_run = {"methods": ["random"], "games": {"finetune": [GAME]}, "scenarios": [scenario], "ablations": []}
    return Study(paper_settings(**one_run, **{scenario: settings})).runs[0].job.spec


def rainbow(cached_views: int) -> RainbowAgent:
    """With a few steps in its replay."""
    spec = spec_of("online_rl", cached_views=cached_views, replay_size=100)
    agent = RainbowAgent(spec, seeded_backbone("resnet50", OBSERVATIONS, 0), Discrete(18), 0, CPU)
    for step, frame in enumerate(random_play(GAME, FEW).opened().frames[:]):
        agent.observe(frame[None], stack_cleared=not step)
        agent.replay.act(step, step % 2, terminal=False)
    return agent


def updating(agent: RainbowAgent, losses: list[float]) -> Callable[[], None]:
    return lambda: losses.append(agent.update(len(losses)))


def _hours(ours: float, theirs: float, stage: str, target: float) -> Row:
    return Row(f"{stage}, extrapolated", f"{ours / 3600:,.1f} h", f"{theirs / 3600:,.1f} h", theirs / ours, target)


def online_rows() -> Iterator[Row]:
    fresh, thrice = rainbow(0), rainbow(0)
    thrice._frozen = False  # it then runs the backbone once more, for the target network
    our_losses, their_losses = list[float](), list[float]()
    update, slower = side_by_side(updating(fresh, our_losses), updating(thrice, their_losses), rounds=3)
    assert our_losses == their_losses
    yield Row("one Rainbow update", f"{update:.1f} s", f"{slower:.1f} s", slower / update, 1.4)

    cached, settings, env = rainbow(VIEWS), fresh.settings, AtariEnv(GAME)
    stack, _ = env.reset(seed=0)
    cached_update, encoding, choosing, stepping = side_by_side(
        updating(cached, []),
        lambda: cached.observe(stack, stack_cleared=False),
        lambda: fresh.choose(stack, settings.steps),
        lambda: env.step(0),
        rounds=7,
    )
    greedy_steps = sum(1 - fresh.epsilon(step) for step in range(settings.steps))
    acting, updates = settings.steps * stepping + greedy_steps * choosing, fresh.updates_due(settings.steps).stop
    ours = acting + settings.steps * encoding + updates * cached_update
    yield _hours(ours, acting + updates * update, "a whole online RL run", 10)


def offline_row() -> Row:
    def cloner(**settings: Any) -> CloningTrainer:
        backbone = seeded_backbone("resnet50", OBSERVATIONS, 0)
        return CloningTrainer(spec_of("offline_bc", **settings), backbone, [random_play(GAME, FEW).opened()], CPU)

    def stepping(learner: CloningTrainer) -> Callable[[], None]:
        steps = count()
        return lambda: learner.update(step := next(steps), *learner.read(step))

    settings = OFFLINE_BC.settings_in(paper_settings())
    rows, cached, fresh = len(settings.runs) * settings.rows, cloner(cached_views=VIEWS), cloner(batch_size=FEW)

    def encoding_afresh() -> None:
        assert cached.views
        cached.views.release()
        cached.views.encode_for(0)

    encoding, few = side_by_side(encoding_afresh, stepping(fresh), rounds=3)
    cached_step = float(np.median([seconds(stepping(cached)) for _ in range(5)]))
    steps = math.ceil(settings.epochs * rows / settings.batch_size)
    return _hours(
        rows / FEW * encoding + steps * cached_step, settings.epochs * rows / FEW * few, "a whole offline BC run", 15
    )


def measure() -> Iterator[Row]:
    with cores(1):
        yield from online_rows()
        yield offline_row()

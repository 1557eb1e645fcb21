"""Fine-tuning on the frozen ResNet-50: one Rainbow update, and whole runs worked out from a few steps of each phase."""

import math
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from gymnasium.spaces import Discrete
from torch import Tensor

from atari_pb.data.augmentation import in_views
from atari_pb.models.backbones import seeded_backbone
from atari_pb.scenarios.feature_cache import MemoryBudget
from atari_pb.scenarios.offline_bc import OFFLINE_BC
from atari_pb.scenarios.offline_bc.trainer import BatchedCloning, CloningTrainer
from atari_pb.scenarios.offline_bc.views import Views
from atari_pb.scenarios.rainbow import RainbowSpec
from atari_pb.scenarios.rainbow.agent import RainbowAgent
from atari_pb.scenarios.rainbow.learner import RainbowLearner
from atari_pb.scenarios.rainbow.replay import Sample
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


class Rainbow:
    """One agent's learner, with a few steps in its replay."""

    def __init__(
        self, spec: RainbowSpec, workspace: Workspace = CPU, kind: type[RainbowLearner] = RainbowLearner
    ) -> None:
        self.agent = RainbowAgent(
            spec, seeded_backbone(spec.model.backbone, OBSERVATIONS, 0), Discrete(18), 0, workspace
        )
        self.learner, self.losses = kind([self.agent], MemoryBudget(workspace.hardware)), list[float]()
        for frame in random_play(GAME, FEW).opened().frames[:]:
            self.observe(frame)

    def observe(self, frame: np.ndarray, acts: bool = False) -> None:
        step = self.agent.replay.observed
        self.agent.replay.observe(frame, stack_cleared=not step)
        self.agent.replay.act(step % 18, step % 2, terminal=False)
        self.learner.advance(range(0), acts)

    def update(self) -> None:
        outcome = self.learner.advance(range(len(self.losses), len(self.losses) + 1), acts=False)
        self.losses.append(float(np.asarray(outcome)[0, 0]))


class ThreePasses(RainbowLearner):
    """Runs the backbone once more, for the target network."""

    def _features(self, sample: Sample, views: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        now, later, _ = super()._features(sample, views)
        images = in_views(self.replays.stacks(sample.next_slots), self._augmentation, views[0, :, 3:])
        return now, later, self._target_backbone(images)[None]


def _hours(ours: float, theirs: float, stage: str) -> Row:
    return Row(f"{stage}, extrapolated", f"{ours / 3600:,.1f} h", f"{theirs / 3600:,.1f} h", theirs / ours)


def online_rows() -> Iterator[Row]:
    spec, with_views = (spec_of("online_rl", cached_views=views, replay_size=100) for views in (0, VIEWS))
    fresh, thrice = Rainbow(spec), Rainbow(spec, kind=ThreePasses)
    update, slower = side_by_side(fresh.update, thrice.update, rounds=3)
    assert np.allclose(fresh.losses, thrice.losses, rtol=1e-3)
    yield Row("Rainbow update", f"{update:.1f} s", f"{slower:.1f} s", slower / update)

    cached, settings, env = Rainbow(with_views), spec.training, AtariEnv(GAME)
    stack, _ = env.reset(seed=0)
    cached_update, encoding, choosing, stepping = side_by_side(
        cached.update,
        lambda: cached.observe(stack[-1]),
        lambda: fresh.observe(stack[-1], acts=True),
        lambda: env.step(0),
        rounds=7,
    )
    greedy_steps = sum(1 - fresh.agent.epsilon(step) for step in range(settings.steps))
    acting, updates = settings.steps * stepping + greedy_steps * choosing, settings.updates_due(settings.steps).stop
    ours = settings.steps * (stepping + encoding) + updates * cached_update
    yield _hours(ours, acting + updates * update, "online RL run")


def offline_row() -> Row:
    def cloner(**settings: Any) -> BatchedCloning:
        backbone, spec = seeded_backbone("resnet50", OBSERVATIONS, 0), spec_of("offline_bc", epochs=1000, **settings)
        return BatchedCloning([CloningTrainer(spec, backbone, [random_play(GAME, FEW).opened()], CPU)])

    settings = OFFLINE_BC.settings_in(paper_settings())
    rows, cached, fresh = len(settings.runs) * settings.rows, cloner(cached_views=VIEWS), cloner(batch_size=FEW)
    unused = [cloner(cached_views=VIEWS).views for _ in range(4)]
    encoding, few = side_by_side(lambda: cast(Views, unused.pop()).encode_for(0), fresh.step, rounds=3)
    cached_step = float(np.median([seconds(cached.step) for _ in range(7)]))
    steps = math.ceil(settings.epochs * rows / settings.batch_size)
    return _hours(rows / FEW * encoding + steps * cached_step, settings.epochs * rows / FEW * few, "offline BC run")


def measure() -> Iterator[Row]:
    with cores(1):
        yield from online_rows()
        yield offline_row()

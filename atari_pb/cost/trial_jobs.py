"""Each kind of job, on a little real data: at the settings' sizes for timing, and small for comparing two devices."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.config.methods import resolve_methods
from atari_pb.config.settings import Settings
from atari_pb.cost.counts import passes_per_window
from atari_pb.cost.work import PLAY, STORED_BC, UNFROZEN_BC, Work, training_work
from atari_pb.data.augmentation import to_device
from atari_pb.data.windows import Window, WindowSampler
from atari_pb.models.backbones import seeded_backbone
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.base import Cost
from atari_pb.scenarios.loop import Trainer
from atari_pb.scenarios.networks import NetworkPolicy
from atari_pb.scenarios.ppo.agent import PPOAgent, Rollout
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.suites import DEFAULT_OBSERVATIONS, TASKS, make_env
from atari_pb.suites.atari.trial import trial_slices
from atari_pb.training.learner import Learner
from atari_pb.training.prefetch import prefetched
from atari_pb.training.workspace import Workspace

_GAME, _ENDLESS, _FEW = "Boxing", 10**7, 4
# Gradients are compared as they are, and the weights stay the same on both devices.
_STANDING_STILL = {"clip": None, "lr": 1e-20}
_FRESH_VIEWS = {"cached_views": 0, "view_epochs": 1, "shared_views": False}


class Running(NamedTuple):
    step: Callable[[], object]
    work: Work
    """The work of one step."""
    result: Callable[[], list[Tensor]]


@dataclass(frozen=True)
class TrialSizes:
    """The settings' own or, when `small`, a batch that the CPU gets through in seconds."""

    settings: Settings
    small: bool

    @property
    def backbone_name(self) -> str:
        """A user's backbone may draw random numbers, which differ between devices."""
        return self.settings.model.backbone if self.settings.model.backbone in BACKBONES else "resnet50"

    @property
    def model(self) -> Any:
        # Under a gentle head, rounding that tips Rainbow's best action hardly moves its target.
        gentle = {"head_std": 0.01} if self.small else {}
        return self.settings.model.model_copy(update={"backbone": self.backbone_name, "arguments": {}, **gentle})

    def backbone(self) -> nn.Module:
        return seeded_backbone(self.backbone_name, DEFAULT_OBSERVATIONS, 0)

    def changed(self, section: Any, always: Mapping[str, object], if_small: Mapping[str, object]) -> Any:
        return section.model_copy(update={**always, **({**_STANDING_STILL, **if_small} if self.small else {})})

    def run(self, name: str, frozen: bool, always: Mapping[str, object], if_small: Mapping[str, object]) -> Any:
        scenario, settings = SCENARIOS[name], self.settings
        section = scenario.settings_in(settings)
        training = self.changed(scenario.training(section, frozen), always, if_small)
        return scenario.spec(
            emulator=EmulatorSpec(game=_GAME, preset=settings.emulator.preset, max_steps=settings.emulator.max_steps),
            encoder="trial",
            frozen=frozen,
            model=self.model,
            augmentation=scenario.augmentation(section, settings.augmentation),
            play=settings.play,
            seed=0,
            training=training,
            **({"data": "trial"} if scenario.needs_demonstrations else {}),
        )


def _gradients(state: Mapping[str, Tensor], sizes: TrialSizes) -> Callable[[], list[Tensor]]:
    """Adam's running mean is a sum of the gradients so far. `state` has the optimiser's live tensors."""
    if sizes.small:  # fp16 starts with a scale so high that the first updates are skipped
        state["optimiser.scale"].fill_(64)
    means = [tensor for name, tensor in state.items() if name.startswith("optimiser.") and name.endswith(".mean")]
    return lambda: [mean.cpu() for mean in means]


def _stacks(count: int) -> np.ndarray:
    sampler = WindowSampler(trial_slices()[:1], Window(actions=1), TASKS[_GAME])
    numbers = np.linspace(0, len(sampler) - 1, count).astype(np.int64)
    return sampler.gather(numbers).frames.reshape(count, *DEFAULT_OBSERVATIONS.shape)


def _work_of(spec: Any, cost: Cost, share: float) -> Work:
    *_, work = training_work(spec, Cost(*(share * count for count in astuple(cost))))
    return work


def _trainer(spec: Any, sizes: TrialSizes, workspace: Workspace) -> Trainer:
    slices = trial_slices(4 * _FEW) if sizes.small else trial_slices()
    return SCENARIOS[spec.step].trainer(spec, sizes.backbone(), slices[:1], workspace)


@contextmanager
def _pretraining(sizes: TrialSizes, workspace: Workspace) -> Iterator[Running]:
    settings = sizes.settings
    method = resolve_methods(settings.model_copy(update={"methods": ("atc",)}))[0]
    training = sizes.changed(method.training, {"epochs": _ENDLESS, "stop_epoch": None}, {"batch_size": _FEW})
    spec = replace(method, model=sizes.model, training=training).encoder_spec(settings.augmentation)
    learner = Learner(spec, trial_slices(), workspace.hardware)
    batches = prefetched(learner.read, range(learner.steps), workspace.hardware)
    cost = Cost(training.batch_size * passes_per_window(spec), 0, 1)
    work = Work(spec.step, cost, BACKBONES[sizes.backbone_name].flop)
    yield Running(lambda: learner.step(*next(batches)), work, _gradients(learner.state(), sizes))


@contextmanager
def _cloning(sizes: TrialSizes, workspace: Workspace, frozen: bool, stored: bool = False) -> Iterator[Running]:
    always = _FRESH_VIEWS | {"epochs": _ENDLESS, "cached_views": int(stored)}
    spec = sizes.run("offline_bc", frozen, always, {"batch_size": _FEW})
    trainer, cost = _trainer(spec, sizes, workspace), SCENARIOS[spec.step].cost(spec, 1)
    with trainer.running():
        yield Running(trainer.step, _work_of(spec, cost, 1 / cost.updates), _gradients(trainer.state().tensors, sizes))


@contextmanager
def _rainbow(sizes: TrialSizes, workspace: Workspace) -> Iterator[Running]:
    """A trial of Rainbow. Small, it acts at random and replays evenly, so that both devices see the same batches."""
    settings = SCENARIOS["online_rl"].settings_in(sizes.settings)
    starts, epsilon = settings.n_step + 8, float(sizes.small)
    always = {"steps": _ENDLESS, "learning_starts": starts, "epsilon": (epsilon, epsilon)}
    always["replay_size"] = min(settings.replay_size, 2 * settings.steps)  # as the real run lays out its cache
    small = {"batch_size": _FEW, "updates_per_step": 1, "priority_exponent": 0, "replay_size": 4 * starts}
    spec = sizes.run("online_rl", True, always, small)
    trainer = _trainer(spec, sizes, workspace)
    with trainer.running():
        result = _gradients(trainer.state().tensors, sizes)
        for _ in range(starts):
            trainer.step()
        yield Running(trainer.step, _work_of(spec, spec.training.cost(frozen=True), 1 / _ENDLESS), result)


@contextmanager
def _ppo(sizes: TrialSizes, workspace: Workspace) -> Iterator[Running]:
    """A trial of PPO. Small, it learns from a given rollout: rounding may tip a sampled action, and all after it."""
    spec = sizes.run("online_ppo", False, {"steps": _ENDLESS}, {"epochs": 1, "minibatches": 1, "ratio_clip": 1e6})
    work = _work_of(spec, SCENARIOS[spec.step].cost(spec, 0), spec.training.iteration_steps / _ENDLESS)
    if sizes.small:
        actions: Any = make_env(spec.emulator, workspace.roms).action_space
        agent = PPOAgent(spec, sizes.backbone(), actions, 0, workspace.hardware)
        rising = np.linspace(1, 2, _FEW, dtype=np.float32)
        fields = (_stacks(_FEW), np.arange(_FEW), -1 - rising, rising, 5 * rising)
        rollout = Rollout(*(to_device(field, workspace.hardware.device) for field in fields))
        yield Running(lambda: agent.update(rollout, 0), work, _gradients(agent.state(), sizes))
        return
    trainer = _trainer(spec, sizes, workspace)
    with trainer.running():
        yield Running(trainer.step, work, _gradients(trainer.state().tensors, sizes))


@contextmanager
def _play(sizes: TrialSizes, workspace: Workspace) -> Iterator[Running]:
    """The policy alone, since the emulator is timed apart. Its logits are compared, as rounding may tip an action."""
    spec = sizes.run("offline_bc", True, _FRESH_VIEWS, {})
    backbone, head = _trainer(spec, sizes, workspace).networks()
    policy = NetworkPolicy(backbone, head, DEFAULT_OBSERVATIONS, workspace.hardware, 0)
    stacks, last = _stacks(_FEW if sizes.small else spec.play.episodes), dict[str, Tensor]()
    head.register_forward_hook(lambda _, __, logits: last.update(logits=logits))
    work = Work(PLAY, Cost(len(stacks), 0, 1), BACKBONES[sizes.backbone_name].flop)
    yield Running(lambda: policy(stacks), work, lambda: [last["logits"].cpu()])


class Kind(NamedTuple):
    label: str
    start: Callable[[TrialSizes, Workspace], AbstractContextManager[Running]]
    trains_backbone: bool = False
    batch_setting: str | None = None
    """What sets its memory, where `compute.micro_batch` does not."""
    compared_steps: int = 1


KINDS = {
    "pretrain": Kind("pre-training (ATC)", _pretraining, trains_backbone=True),
    "offline_bc": Kind("offline BC, frozen", partial(_cloning, frozen=True)),
    STORED_BC: Kind("offline BC, stored views", partial(_cloning, frozen=True, stored=True)),
    UNFROZEN_BC: Kind("offline BC, unfrozen", partial(_cloning, frozen=False), trains_backbone=True),
    "online_rl": Kind("Rainbow", _rainbow, batch_setting="online_rl.batch_size", compared_steps=3),
    "online_ppo": Kind("PPO", _ppo, trains_backbone=True),
    PLAY: Kind("play", _play, batch_setting="play.episodes"),
}

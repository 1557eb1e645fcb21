"""Online RL by soft actor-critic on shifted images (RAD-SAC), with or without online ATC."""

import math
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import model_validator

from atari_pb.errors import UserError
from atari_pb.scenarios.base import Cost, Footprint, Scenario
from atari_pb.specs.fields import Count, Few, Length, Maybe, NonNegative, Pair, Positive, Section, Share, Size
from atari_pb.specs.jobs import RunSpec
from atari_pb.specs.protocol import Augmentation, Beta
from atari_pb.specs.sizes import TRAINED_BYTES, WEIGHT_BYTES, backbone_of
from atari_pb.specs.task import Box
from atari_pb.suites import TASKS

if TYPE_CHECKING:
    from atari_pb.scenarios.networks import Head


class SAC(Section):
    """SAC's settings. The defaults come from the ATC study, and apply to a config that lacks this section."""

    steps: Count = 260_000
    """The number of environment steps. From `learning_starts` on, each step is followed by an update."""
    learning_starts: Count = 10_000
    """The step of the first update. Until then, the untrained actor acts with `warm_up_noise`."""
    warm_up_noise: NonNegative = 0.75
    """The standard deviation of the warm-up noise on the actor's mean, before the tanh."""
    replay_size: Count = 100_000
    """The capacity of the replay buffer, in frames."""
    batch_size: Size = 256
    """The number of transitions in one update."""
    lr: Positive = 1e-3
    """The learning rate of the actor, the critics and the backbone."""
    betas: Pair[Beta] = (0.9, 0.999)
    """Adam's betas."""
    eps: Positive = 1e-8
    """Adam's epsilon."""
    clip: Maybe[Positive] = None
    """The maximum gradient norm. Empty means no clipping."""
    weight_decay: ClassVar[float] = 0.0
    gamma: Share = 0.99
    """The discount."""
    latent: Size = 50
    """The width of the layer that the actor and the critics each put on the feature map."""
    hidden: Size = 1024
    """The width of the two hidden layers of the actor and of each critic."""
    temperature: Positive = 0.1
    """The initial weight of the entropy."""
    temperature_lr: Positive = 1e-4
    """The learning rate of the temperature's logarithm."""
    temperature_betas: Pair[Beta] = (0.5, 0.999)
    """Adam's betas for the temperature."""
    actor_every: Length = 2
    """The actor, the temperature and the target networks are updated once in this many updates."""
    keep_rate: Share = 0.99
    """The share of the target critics' hidden-layer weights that is kept at each target update."""
    encoder_keep_rate: Share = 0.95
    """The share of the target backbone's and target latent layer's weights that is kept at each target update."""
    stored_latents: bool = False
    """Whether the replay buffer stores a frozen backbone's features, not frames, so that updates skip the backbone."""
    latent_shift: Share = 1.0
    """The largest subpixel shift of stored feature maps, in cells. This shift replaces the shift of the frames."""
    evaluate_every: Count = 1000
    """The number of steps between two points of the learning curve."""
    evaluation_episodes: Few = 10
    """The number of episodes per curve point, taking the mean action. With 0, the curve shows training episodes."""

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.learning_starts > self.steps:
            raise UserError(f"learning_starts is {self.learning_starts:,}, so {self.steps:,} steps have no update.")
        if self.replay_size < 16:
            raise UserError("replay_size must be at least 16.")
        return self

    @property
    def capacity(self) -> int:
        """The replay buffer's size in slots, allowing an extra slot for each episode's last frame."""
        return min(self.replay_size, 2 * self.steps + 16)


class SACContrast(Section):
    """Online ATC, on SAC's own batches."""

    updates: Length
    """The number of encoder updates per SAC update. The first reuses SAC's batch, and the others draw new batches."""
    code: Size
    """The width of the contrasted vectors."""
    hidden: Size
    """The width of the predictor's hidden layer."""
    keep_rate: Share
    """The momentum encoder's decay: the share of its weights that is kept at each update."""
    lr: Positive
    """The initial learning rate, which follows a cosine decay to 0."""
    clip: Maybe[Positive]
    """The maximum gradient norm. Empty means no clipping."""


class SACSpec(RunSpec):
    """The spec of a SAC run. With `contrast`, the run is `frozen`: SAC's gradient stops at the features."""

    step = "online_sac"
    training: SAC
    contrast: SACContrast | None = None

    @property
    def stores_latents(self) -> bool:
        return self.training.stored_latents and not self.trains_backbone


class OnlineSAC(Scenario[SAC, SACSpec]):
    label, section, spec, actions = "Online SAC", SAC, SACSpec, (Box,)
    trainer_class = "atari_pb.scenarios.sac.trainer:SACTrainer"
    leaves_encoder, minutes = True, 1440
    curve_axes = ("Steps", "Normalised score")

    def training(self, section: SAC, frozen: bool) -> Section:
        stored = section.stored_latents and frozen
        return section if stored else section.model_copy(update={"stored_latents": False, "latent_shift": 1.0})

    def augmentation(self, section: SAC, shared: Augmentation) -> Augmentation:
        return Augmentation(shift=shared.shift, intensity=0)

    def cost(self, spec: SACSpec, rows: int) -> Cost:
        sac = spec.training
        updates = sac.steps - sac.learning_starts + 1
        sampled = 0 if spec.stores_latents else updates * sac.batch_size
        contrasted = sampled * spec.contrast.updates if spec.contrast else 0
        backward = contrasted or sampled * (not spec.frozen)
        forward = sampled + contrasted + sampled * (not backward)
        episode_steps = min(500, spec.emulator.max_steps)  # an episode has up to 500 steps
        steps = sac.steps + sac.steps // sac.evaluate_every * sac.evaluation_episodes * episode_steps
        return Cost(forward + steps, backward, updates, steps)

    def footprint(self, spec: SACSpec, rows: int) -> Footprint:
        sac, backbone = spec.training, backbone_of(spec.model)
        features, frame = math.prod(backbone.features), math.prod(TASKS[spec.emulator.game].observations.frame_shape)
        latent, mlp = features * sac.latent, sac.hidden * (sac.hidden + sac.latent)
        trunk = spec.trains_backbone * backbone.parameters
        actor, with_targets = latent + mlp, latent + 2 * mlp + trunk
        replay = min(sac.replay_size, sac.steps + 1) * (4 * features if spec.stores_latents else frame)
        state = TRAINED_BYTES * (actor + with_targets) + WEIGHT_BYTES * with_targets + replay
        return Footprint(state=state, policy=WEIGHT_BYTES * (actor + trunk))

    def head(self, spec: SACSpec, shape: tuple[int, int, int], actions: Any) -> "Head":
        from atari_pb.scenarios.sac.networks import Actor

        return Actor(shape, spec.training, actions.shape[0])

    def recording(self, section: SAC, rows: int) -> SAC:
        """Return settings under which the replay buffer keeps all of the agent's first `rows` steps."""
        changes = {"steps": rows, "replay_size": 2 * rows + 16, "evaluation_episodes": 0}
        return section.model_copy(update=changes)


SAC_SCENARIO = OnlineSAC()

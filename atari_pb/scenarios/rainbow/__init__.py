"""Online RL by Rainbow, which also trains the experts and the agents that record data."""

import math
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from atari_pb.errors import UserError
from atari_pb.scenarios.base import CachingScenario, Cost, Footprint, policy_parameters
from atari_pb.specs.fields import (
    LARGEST_LENGTH,
    Atoms,
    ByName,
    Count,
    Few,
    Interval,
    Length,
    Maybe,
    Natural,
    NonNegative,
    Pair,
    Positive,
    Section,
    Share,
    Size,
)
from atari_pb.specs.jobs import EmulatorSpec, RunSpec, Spec
from atari_pb.specs.protocol import Augmentation, Beta, Model
from atari_pb.specs.sizes import TRAINED_BYTES, WEIGHT_BYTES, cache_bytes
from atari_pb.suites import TASKS

if TYPE_CHECKING:
    from atari_pb.scenarios.networks import Head

FEWEST_IN_A_TURN = 6
"""On a GPU, a job with at least twice this many runs steps them in two alternating halves."""


class Rainbow(Section):
    steps: Count
    """The number of environment steps."""
    learning_starts: Count
    """The step of the first update."""
    updates_per_step: Annotated[Positive, Field(le=LARGEST_LENGTH)]
    """The number of updates per step. 0.25 means one update at every fourth step."""
    batch_size: Size
    """The number of transitions in one update."""
    lr: Positive
    """The learning rate."""
    betas: Pair[Beta]
    """Adam's betas."""
    eps: Positive
    """Adam's epsilon."""
    clip: Maybe[Positive]
    """The maximum gradient norm. Empty means no clipping."""
    weight_decay: ClassVar[float] = 0.0
    gamma: Share
    """The discount."""
    n_step: Length
    """The number of rewards in an n-step return."""
    atoms: Atoms
    """The number of atoms in the distribution of returns."""
    support: Interval
    """The values of the lowest and the highest atom."""
    dueling: bool
    """Whether the head is split into a value and advantages."""
    keep_rate: Share
    """The target network's decay: the share of its weights that is kept at each update."""
    replay_size: Count
    """The capacity of the replay buffer, in steps."""
    priority_exponent: NonNegative
    """A transition's sampling priority is its loss raised to this power."""
    priority_correction: Pair[Share]
    """The exponent of the importance weights, at the start and at the end."""
    epsilon: Pair[Share]
    """The probability of a random action, before and after its decay."""
    epsilon_from: Natural
    """The step at which epsilon starts to decay."""
    epsilon_steps: Count
    """The number of steps over which epsilon decays."""
    cached_views: Few
    """The number of augmented views per stack that are encoded once and cached. With 0, each update draws new views."""
    refreshed_views: Few = 0
    """If above 0, one view per stack is cached, and this many stacks are [re-encoded](quick.md#online-rl) per step."""

    @property
    def kept_views(self) -> int:
        """The number of views of each stack whose features are cached at a time."""
        return 1 if self.refreshed_views else self.cached_views

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if not self.n_step < self.learning_starts < self.steps:
            raise UserError(
                f"learning_starts ({self.learning_starts}) must lie between n_step ({self.n_step}) "
                f"and steps ({self.steps})."
            )
        if self.replay_size < 4 * (self.n_step + 4):
            raise UserError(f"replay_size must be at least {4 * (self.n_step + 4)} for {self.n_step}-step returns.")
        return self

    def updates_due(self, step: int) -> range:
        """Return the indices of the updates to make once `step` steps are done."""
        learning, rate = max(0, step - self.learning_starts), self.updates_per_step
        return range(math.floor(max(0, learning - 1) * rate), math.floor(learning * rate))

    def cost(self, frozen: bool) -> Cost:
        updates = (self.steps - self.learning_starts) * self.updates_per_step
        replayed = 0 if frozen and self.kept_views else updates * self.batch_size
        encoded = self.steps * (1 + self.kept_views + self.refreshed_views)
        return Cost(encoded + 2 * replayed, replayed * (not frozen), updates, self.steps)

    def footprint(self, model: Model, game: str, frozen: bool) -> Footprint:
        """Estimate storage, including replay buffer and target network. The cache is sized for a full buffer."""
        weights = policy_parameters(model, game, not frozen, self.atoms)
        replay = min(self.replay_size, self.steps) * math.prod(TASKS[game].observations.frame_shape)
        cache = cache_bytes(model, min(self.replay_size, 2 * self.steps) * self.kept_views)
        return Footprint((TRAINED_BYTES + WEIGHT_BYTES) * weights + replay, cache, WEIGHT_BYTES * weights)


class RainbowSection(Rainbow):
    augmentation: ByName[Any]
    """Overrides of the top-level `augmentation` for this scenario."""


class RainbowSpec(RunSpec):
    step = "online_rl"
    training: Rainbow


class AgentSpec(Spec):
    """A Rainbow agent trained end to end, which logs `rows` transitions from each step in `log_from`."""

    step = RainbowSpec.step
    role: Literal["expert", "record"]
    emulator: EmulatorSpec
    run: int
    model: Model
    augmentation: Augmentation
    rainbow: Rainbow
    log_from: tuple[int, ...]
    rows: int
    start: str | None = None
    """The imported encoder that the agent starts from, if the backbone is user-supplied."""


class OnlineRL(CachingScenario[RainbowSection, RainbowSpec]):
    label, section, spec = "Online RL", RainbowSection, RainbowSpec
    trainer_class = "atari_pb.scenarios.rainbow.trainer:RainbowTrainer"
    reuse_keys = ("refreshed_views",)

    def cost(self, spec: RainbowSpec, rows: int) -> Cost:
        return spec.training.cost(spec.frozen)

    def footprint(self, spec: RainbowSpec, rows: int) -> Footprint:
        return spec.training.footprint(spec.model, spec.emulator.game, spec.frozen)

    def head(self, spec: RainbowSpec, shape: tuple[int, int, int], actions: Any) -> "Head":
        from atari_pb.scenarios.rainbow.head import ReturnHead

        return ReturnHead(shape, spec.model, actions, spec.training)


RAINBOW = OnlineRL()

"""Online RL by PPO, with or without online ATC."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import Field, model_validator

from atari_pb.errors import UserError
from atari_pb.scenarios.base import Cost, Footprint, Scenario
from atari_pb.specs.fields import Count, Few, Length, Maybe, Natural, NonNegative, Pair, Positive, Section, Share, Size
from atari_pb.specs.jobs import RunSpec
from atari_pb.specs.protocol import Augmentation, Beta
from atari_pb.specs.sizes import TRAINED_BYTES, WEIGHT_BYTES, backbone_of
from atari_pb.suites import TASKS

if TYPE_CHECKING:
    from atari_pb.scenarios.networks import Head

_MOST_ITERATIONS = 10**7
PRIORITY_STEPS = 100
"""The number of later rewards that count towards an anchor's priority."""


class PPO(Section):
    steps: Count
    """The number of environment steps, rounded up to whole iterations."""
    environments: Length
    """The number of environments that are stepped in parallel."""
    rollout: Size
    """The number of steps per environment in one iteration."""
    epochs: Length
    """The number of passes over an iteration's steps."""
    minibatches: Count
    """The number of minibatch updates per epoch."""
    lr: Positive
    """The initial learning rate."""
    anneal_lr: bool = True
    """Whether the learning rate decays linearly to 0."""
    anneal_steps: Maybe[Count] = Field(None, exclude_if=lambda steps: steps is None)
    """The step at which the learning rate would reach 0, if that is later than `steps`."""
    betas: Pair[Beta]
    """Adam's betas."""
    eps: Positive
    """Adam's epsilon."""
    clip: Maybe[Positive]
    """The maximum gradient norm. Empty means no clipping."""
    weight_decay: ClassVar[float] = 0.0
    ratio_clip: Positive
    """PPO's clipping range: the probability ratio is clipped to 1 plus or minus this value."""
    gamma: Share
    """The discount."""
    gae_lambda: Share
    """The lambda of the advantage estimate."""
    value_weight: NonNegative
    """The weight of the value loss."""
    entropy_weight: NonNegative
    """The weight of the entropy bonus."""
    lstm: bool = False
    """Whether the head has an LSTM. A minibatch then consists of whole rollouts."""
    clip_rewards: bool = Field(True, exclude_if=lambda clipped: clipped)
    """Whether an Atari game's rewards are clipped to their signs in training."""
    reward_scale: Positive = 1.0
    """The factor that multiplies rewards in training."""
    stagger: Natural = 0
    """Each environment first takes up to this many random steps, so that their episodes end at different times."""
    centre_features: bool = Field(False, exclude_if=lambda centred: not centred)
    """Whether a running mean is subtracted from the features of a backbone that is never trained."""
    normalise_advantages: bool = Field(False, exclude_if=lambda normalised: not normalised)
    """Whether a rollout's advantages are normalised to mean 0 and standard deviation 1."""
    episodic_life: bool = Field(False, exclude_if=lambda episodic: not episodic)
    """Whether a lost life is treated as terminal when computing returns. The episode itself continues."""

    @property
    def iteration_steps(self) -> int:
        return self.environments * self.rollout

    @model_validator(mode="after")
    def _check_rollouts(self) -> Self:
        if self.minibatches > self.iteration_steps:
            raise UserError(f"{self.iteration_steps} steps of a rollout cannot fill {self.minibatches} minibatches.")
        if self.lstm and self.minibatches > self.environments:
            raise UserError(
                f"With an LSTM, {self.environments} environments cannot fill {self.minibatches} minibatches."
            )
        if self.steps > _MOST_ITERATIONS * self.iteration_steps:
            raise UserError(
                f"online_ppo.steps makes more than {_MOST_ITERATIONS:,} iterations. "
                "Lower it, or raise environments or rollout."
            )
        return self


class Contrast(Section):
    """Online ATC."""

    contrast_from: Natural
    """The step of the encoder's first update."""
    policy_from: Count
    """The step at which PPO starts to learn. Until then, actions are random."""
    updates: Natural
    """The number of encoder updates per iteration."""
    anneal_updates: bool = True
    """Whether the number of updates decays quadratically to 0."""
    prioritised: bool = False
    """Whether anchors that are followed by more reward are sampled more often."""
    initial_updates: Natural
    """The number of encoder updates in the study's variant `initialised`, all made at `policy_from`."""
    replay_size: Count
    """The capacity of the encoder's replay buffer, in steps."""
    batch_size: Size
    """The number of sequences in one update."""
    sequence: Length
    """The number of anchors in one sequence."""
    future: Few
    """The number of steps from an anchor to its positive."""
    code: Size
    """The width of the contrasted vectors."""
    hidden: Size
    """The width of the predictor's hidden layer."""
    shift_chance: Share
    """The probability that a stack is randomly shifted."""
    keep_rate: Share
    """The momentum encoder's decay: the share of its weights that is kept at each update."""
    lr: Positive
    """The initial learning rate, which follows a cosine decay to 0."""
    clip: Maybe[Positive]
    """The maximum gradient norm. Empty means no clipping."""


def update_counts(contrast: Contrast, ppo: PPO) -> list[int]:
    """Count the ATC updates after each iteration. The `initial_updates` follow the last iteration of the warm-up.

    Let r fall linearly from 1 at `contrast_from` to 0 at the last step. The annealed count is round(updates * r^2).
    """
    counts = []
    for start in range(0, ppo.steps, ppo.iteration_steps):
        step = start + ppo.iteration_steps
        left = max(0.0, (ppo.steps - step) / (ppo.steps - contrast.contrast_from))
        share = left**2 if contrast.anneal_updates else 1
        annealed = round(contrast.updates * share) if step >= contrast.contrast_from else 0
        counts.append(annealed + contrast.initial_updates * (start < contrast.policy_from <= step))
    return counts


def check_schedule(contrast: Contrast, ppo: PPO, stack: int, where: str, arm: str) -> None:
    """Check that the ATC schedule fits the PPO run. `where` names the setting that holds `contrast`."""
    if max(contrast.contrast_from, contrast.policy_from) >= ppo.steps:
        raise UserError(f"{where}'s contrast_from and policy_from must be below online_ppo.steps.")
    if not contrast.updates + contrast.initial_updates:
        raise UserError(f"{where} gives the arm {arm} no ATC update.")
    needed = ppo.environments * (contrast.sequence + contrast.future + stack)
    if contrast.prioritised:  # sampling is without replacement, and skips anchors whose priority may still grow
        needed += ppo.environments * PRIORITY_STEPS + 2 * contrast.batch_size
    first = "contrast_from" if contrast.updates else "policy_from"
    steps = -(-max(1, getattr(contrast, first)) // ppo.iteration_steps) * ppo.iteration_steps
    for name, value in (("replay_size", contrast.replay_size), (first, steps)):
        if value < needed:
            raise UserError(f"{where}.{name} must be at least {needed:,}, to hold a sequence of each environment.")


class PPOSpec(RunSpec):
    step = "online_ppo"
    training: PPO
    contrast: Contrast | None = None

    @property
    def centres_features(self) -> bool:
        return self.training.centre_features and not self.trains_backbone


class OnlinePPO(Scenario[PPO, PPOSpec]):
    label, section, spec = "Online PPO", PPO, PPOSpec
    trainer_class = "atari_pb.scenarios.ppo.trainer:PPOTrainer"
    leaves_encoder, minutes = True, 1440

    def augmentation(self, section: PPO, shared: Augmentation) -> Augmentation:
        return Augmentation(shift=0, intensity=0)

    def cost(self, spec: PPOSpec, rows: int) -> Cost:
        ppo, contrast = spec.training, spec.contrast
        pairs = sum(update_counts(contrast, ppo)) * contrast.batch_size * contrast.sequence if contrast else 0
        updates = ppo.steps / ppo.iteration_steps * ppo.epochs * ppo.minibatches
        return Cost(ppo.steps + pairs, ppo.steps * ppo.epochs * (not spec.frozen) + pairs, updates, ppo.steps)

    def footprint(self, spec: PPOSpec, rows: int) -> Footprint:
        policy, contrast, backbone = super().footprint(spec, rows), spec.contrast, backbone_of(spec.model)
        if contrast is None:
            return policy

        encoder = backbone.parameters + math.prod(backbone.features) * contrast.code
        contraster = contrast.code * (2 * contrast.hidden + contrast.code)
        atc = (TRAINED_BYTES + WEIGHT_BYTES) * encoder + TRAINED_BYTES * contraster
        frame = math.prod(TASKS[spec.emulator.game].observations.frame_shape)
        replay = min(contrast.replay_size, spec.training.steps) * frame
        return replace(policy, state=policy.state + atc + replay)

    def head(self, spec: PPOSpec, shape: tuple[int, int, int], actions: Any) -> "Head":
        from atari_pb.scenarios.ppo.agent import actor_critic

        return actor_critic(shape, spec, actions)


PPO_SCENARIO = OnlinePPO()

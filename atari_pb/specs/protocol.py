"""The settings that change results. They go into the names of costly files.

`config.yaml` holds their values. A field added later needs a default that keeps the old behaviour: defaults are left
out of names, so stored files keep theirs.
"""

from typing import Annotated, Self

from pydantic import Field, model_validator

from atari_pb.catalogue.methods import BACKBONE_PARAMETERS
from atari_pb.errors import UserError
from atari_pb.specs.fields import (
    Count,
    Maybe,
    Natural,
    NonNegative,
    Pair,
    Positive,
    Real,
    Section,
    Share,
    one_of,
)

Backbone = Annotated[str, one_of("backbone", BACKBONE_PARAMETERS)]
Neck = Annotated[str, one_of("neck", ("spatial", "flat"))]
Beta = Annotated[Real, Field(ge=0, lt=1)]


class Model(Section):
    backbone: Backbone
    neck: Neck
    hidden: Count
    latent: Count
    head_std: Positive


class Augmentation(Section):
    shift: Annotated[Natural, Field(lt=42)]
    intensity: Annotated[NonNegative, Field(lt=0.5)]


class Optimisation(Section):
    epochs: Positive
    batch_size: Count
    lr: Positive
    weight_decay: NonNegative
    betas: Pair[Beta]
    eps: Positive
    clip: Maybe[Positive]
    warmup: Share
    lr_floor: Share


class Pretraining(Optimisation):
    stop_epoch: Maybe[Positive]


class Cloning(Optimisation):
    cached_views: Natural


class Rainbow(Section):
    steps: Count
    learning_starts: Count
    updates_per_step: Positive
    batch_size: Count
    lr: Positive
    betas: Pair[Beta]
    eps: Positive
    clip: Maybe[Positive]
    gamma: Share
    n_step: Count
    atoms: Annotated[Count, Field(ge=2)]
    support: Pair[Real]
    dueling: bool
    keep_rate: Share
    replay_size: Count
    priority_exponent: NonNegative
    priority_correction: Pair[Share]
    epsilon: Pair[Share]
    epsilon_from: Natural
    epsilon_steps: Count
    cached_views: Natural

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.support[0] >= self.support[1]:
            raise UserError("support must be [low, high].")
        if not self.n_step < self.learning_starts < self.steps:
            raise UserError(
                f"learning_starts ({self.learning_starts}) must lie between n_step ({self.n_step}) "
                f"and steps ({self.steps})."
            )
        if self.replay_size < 4 * (self.n_step + 4):
            raise UserError(f"replay_size must be at least {4 * (self.n_step + 4)} for {self.n_step}-step returns.")
        return self


class PPO(Section):
    steps: Count
    environments: Count
    rollout: Count
    epochs: Count
    minibatches: Count
    lr: Positive
    betas: Pair[Beta]
    eps: Positive
    clip: Maybe[Positive]
    ratio_clip: Positive
    gamma: Share
    gae_lambda: Share
    value_weight: NonNegative
    entropy_weight: NonNegative

    @property
    def iteration_steps(self) -> int:
        return self.environments * self.rollout

    @model_validator(mode="after")
    def _check_minibatches(self) -> Self:
        if self.minibatches > self.iteration_steps:
            raise UserError(f"{self.iteration_steps} steps of a rollout cannot fill {self.minibatches} minibatches.")
        return self


class Contrast(Section):
    """Online ATC."""

    contrast_from: Natural
    policy_from: Count
    updates: Natural
    initial_updates: Natural
    replay_size: Count
    batch_size: Count
    sequence: Count
    future: Natural
    code: Count
    hidden: Count
    shift_chance: Share
    keep_rate: Share
    lr: Positive
    clip: Maybe[Positive]


class Play(Section):
    episodes: Count
    epsilon: Share

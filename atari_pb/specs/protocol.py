"""The settings that change results. They go into the names of costly files.

`config.yaml` holds their values. A field added later needs a default that keeps the old behaviour: defaults are left
out of names, so stored files keep theirs.
"""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.errors import UserError, unknown_name
from atari_pb.specs.fields import (
    ByName,
    Count,
    Duration,
    Maybe,
    Natural,
    NonNegative,
    Pair,
    Positive,
    Section,
    Share,
    ShareBelowOne,
    Size,
    omitted_if_none,
    one_of,
)

OWN_BACKBONE = "own:"
"""What a job's spec has for a user's backbone. The imported encoder that it names has the rest."""


def _backbone(value: Any) -> str:
    """A built-in one in any letter case, or what has the look of a file or of a timm model."""
    text = str(value).strip()
    if text.lower() in BACKBONES:
        return text.lower()
    if not (isinstance(value, str) and set(text) & set(":./")):
        hint = unknown_name("backbone", value, BACKBONES)
        raise UserError(f"{hint} One of your own is FILE.py:FUNCTION, timm:NAME or an encoder file.")
    return text


Backbone = Annotated[str, BeforeValidator(_backbone)]
Arguments = ByName[JsonValue]
Neck = Annotated[str, one_of("neck", ("spatial", "flat"))]
Beta = ShareBelowOne


class Model(Section):
    backbone: Backbone
    """A built-in backbone, or [one of your own](backbones.md)."""
    arguments: Arguments = Field({}, exclude_if=lambda arguments: not arguments)
    """What the function that builds your backbone is given, or timm."""
    neck: Neck
    """`spatial` weighs the map's cells for each game and averages them. `flat` flattens the map."""
    hidden: Size
    """The width of the neck's hidden layer."""
    latent: Size
    """The width of the neck's output, and of the transformers."""
    head_std: Positive
    """The spread of the per-game heads' first weights."""

    @model_validator(mode="after")
    def _check_arguments(self) -> Self:
        if self.arguments and self.backbone in BACKBONES:
            raise UserError(
                f"{self.backbone} is built in, and takes no arguments. They go beside a backbone of your own."
            )
        return self


class Augmentation(Section):
    shift: Annotated[Natural, Field(lt=42)]
    """The largest random shift, in pixels."""
    intensity: Annotated[NonNegative, Field(lt=0.5)]
    """The spread of the random factor on brightness."""

    @property
    def is_off(self) -> bool:
        return not (self.shift or self.intensity)


class Optimisation(Section):
    epochs: Duration
    """How many passes are made over the data."""
    batch_size: Size
    """The rows of one update, over all processes."""
    lr: Positive
    """The highest learning rate."""
    weight_decay: NonNegative
    """AdamW's weight decay."""
    betas: Pair[Beta]
    """Adam's two rates of decay."""
    eps: Positive
    """Adam's epsilon."""
    clip: Maybe[Positive]
    """The gradient is scaled down to this norm. Empty means never."""
    warmup: Share
    """The share of updates in which the learning rate rises."""
    lr_floor: Share
    """The first and the last learning rate, as a share of `lr`."""


class Pretraining(Optimisation):
    stop_epoch: Maybe[Duration]
    """Training stops here, without shortening the schedule."""


class Segments(Section):
    steps: Size
    """If set, each episode is a [segment](open-data.md#segments) of this many steps. It needs open data."""
    run: Count = 5
    """The run whose log has the states, by default 5. It must not be among `offline_bc.runs`."""
    validation_run: Count = 4
    """Another such run, by default 4, in whose states the control `blind` chooses its policy."""


class Play(Section):
    episodes: Size
    """How many episodes score a run."""
    epsilon: Share
    """The chance of a random action in them."""
    segments: Maybe[Segments] = omitted_if_none()

    def longest(self, max_steps: int) -> int:
        """The most steps that an episode has, where the emulator cuts whole ones off at `max_steps`."""
        return self.segments.steps if self.segments else max_steps

"""The settings that change results. They are hashed into the names of costly files.

`config.yaml` holds their values. A field added later needs a default that keeps the old behaviour. Defaults are not
hashed, so existing files then keep their names.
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
"""The placeholder for a user-supplied backbone in a spec. The imported encoder describes the network."""


def _backbone(value: Any) -> str:
    """Accept a built-in backbone in any letter case, or text that looks like a file or a timm model."""
    text = str(value).strip()
    if text.lower() in BACKBONES:
        return text.lower()
    if not (isinstance(value, str) and set(text) & set(":./")):
        hint = unknown_name("backbone", value, BACKBONES)
        raise UserError(f"{hint} One of your own is FILE.py:FUNCTION, timm:NAME, open:METHOD or an encoder file.")
    return text


Backbone = Annotated[str, BeforeValidator(_backbone)]
Arguments = ByName[JsonValue]
Neck = Annotated[str, one_of("neck", ("spatial", "flat"))]
Beta = ShareBelowOne


class Model(Section):
    backbone: Backbone
    """A built-in backbone, or [one of your own](backbones.md)."""
    arguments: Arguments = Field({}, exclude_if=lambda arguments: not arguments)
    """The arguments of the function that builds your backbone, or of the timm model."""
    neck: Neck
    """How the backbone's feature map becomes a vector: a per-game weighted average (`spatial`), or `flat`."""
    hidden: Size
    """The width of the neck's hidden layer."""
    latent: Size
    """The width of the neck's output, and of the transformers."""
    head_std: Positive
    """The standard deviation of the per-game heads' initial weights."""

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
    """The standard deviation of the random brightness factor."""

    @property
    def is_off(self) -> bool:
        return not (self.shift or self.intensity)


class Optimisation(Section):
    epochs: Duration
    """The number of passes over the data."""
    batch_size: Size
    """The number of samples in one update, over all processes."""
    lr: Positive
    """The peak learning rate."""
    weight_decay: NonNegative
    """AdamW's weight decay."""
    betas: Pair[Beta]
    """Adam's two moment decay rates."""
    eps: Positive
    """Adam's epsilon."""
    clip: Maybe[Positive]
    """The largest gradient norm. Empty means no clipping."""
    warmup: Share
    """The fraction of updates spent on learning-rate warm-up."""
    lr_floor: Share
    """The initial and final learning rate, as a fraction of `lr`."""


class Pretraining(Optimisation):
    stop_epoch: Maybe[Duration]
    """The epoch at which training stops early. The learning-rate schedule is not shortened."""


class Segments(Section):
    steps: Size
    """If set, each evaluation episode is a [segment](open-data.md#segments) of this many steps. Needs open data."""
    run: Count = 5
    """The open-data run that supplies the start states, by default 5. It must not be in `offline_bc.runs`."""
    validation_run: Count = 4
    """The open-data run whose start states the `blind` control uses to choose its policy, by default 4."""


class Play(Section):
    episodes: Size
    """The number of evaluation episodes of each run."""
    epsilon: Share
    """The probability of a random action during evaluation."""
    segments: Maybe[Segments] = omitted_if_none()

    def longest(self, max_steps: int) -> int:
        """Return the longest episode's length, given that full episodes are truncated at `max_steps`."""
        return self.segments.steps if self.segments else max_steps

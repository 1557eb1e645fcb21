"""The settings that change results. They go into the names of costly files.

`config.yaml` holds their values. A field added later needs a default that keeps the old behaviour: defaults are left
out of names, so stored files keep theirs.
"""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.errors import UserError, unknown_name
from atari_pb.specs.fields import (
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
    Table,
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
Arguments = Table[JsonValue]
Neck = Annotated[str, one_of("neck", ("spatial", "flat"))]
Beta = ShareBelowOne


class Model(Section):
    backbone: Backbone
    arguments: Arguments = Field({}, exclude_if=lambda arguments: not arguments)
    neck: Neck
    hidden: Size
    latent: Size
    head_std: Positive

    @model_validator(mode="after")
    def _check_arguments(self) -> Self:
        if self.arguments and self.backbone in BACKBONES:
            raise UserError(
                f"{self.backbone} is built in, and takes no arguments. They go beside a backbone of your own."
            )
        return self


class Augmentation(Section):
    shift: Annotated[Natural, Field(lt=42)]
    intensity: Annotated[NonNegative, Field(lt=0.5)]


class Optimisation(Section):
    epochs: Duration
    batch_size: Size
    lr: Positive
    weight_decay: NonNegative
    betas: Pair[Beta]
    eps: Positive
    clip: Maybe[Positive]
    warmup: Share
    lr_floor: Share


class Pretraining(Optimisation):
    stop_epoch: Maybe[Duration]


class Play(Section):
    episodes: Size
    epsilon: Share

"""The settings that change results. They go into the names of costly files.

`config.yaml` holds their values. A field added later needs a default that keeps the old behaviour: defaults are left
out of names, so stored files keep theirs.
"""

from typing import Annotated

from pydantic import Field

from atari_pb.catalogue.backbones import BACKBONES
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
    one_of,
)

Backbone = Annotated[str, one_of("backbone", BACKBONES)]
Neck = Annotated[str, one_of("neck", ("spatial", "flat"))]
Beta = ShareBelowOne


class Model(Section):
    backbone: Backbone
    neck: Neck
    hidden: Size
    latent: Size
    head_std: Positive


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

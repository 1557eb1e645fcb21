"""A `Method`, and how one set of its settings is checked and turned into it."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import BeforeValidator, create_model

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.catalogue.methods import BUILT_IN, DATA_TYPES
from atari_pb.config.settings import Settings
from atari_pb.config.sweeps import Point, flat_sweep
from atari_pb.errors import UserError, unknown_name
from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.fields import (
    DIVIDES_LATENT,
    AtLeastOne,
    ByName,
    Duration,
    Maybe,
    Name,
    Section,
    Several,
    check_name,
    one_of,
)
from atari_pb.specs.jobs import EncoderSpec, FineTunerSpec, ForeignSpec
from atari_pb.specs.protocol import Arguments, Augmentation, Model, Optimisation, Pretraining
from atari_pb.specs.validation import SettingError, narrowed, overridden, validated
from atari_pb.user_code.hashing import code_hash, split_reference
from atari_pb.user_code.references import Reference
from atari_pb.user_code.signatures import Signature, built_in_signature, objective_signature


class SharedEntry(Section):
    """A method's keys other than those of the training loop and the objective. `Entry` adds the scenarios."""

    like: Maybe[Name] = None
    objective: Maybe[str] = None
    encoder: Maybe[str] = None
    finetuner: Maybe[str] = None
    label: Maybe[str] = None
    latex_label: Maybe[str] = None
    data_type: Maybe[Annotated[str, one_of("data type", DATA_TYPES)]] = None
    frozen: bool = True
    dataset: Maybe[Name] = None
    model: ByName[Any] = {}  # noqa: RUF012
    keep_epochs: Several[Duration] = ()
    sweep: Annotated[ByName[AtLeastOne[Any]], BeforeValidator(flat_sweep)] = {}  # noqa: RUF012


if TYPE_CHECKING:
    Entry = SharedEntry
else:
    Entry = create_model("Entry", __base__=SharedEntry, **dict.fromkeys(SCENARIOS, (ByName[Any], {})))


class EncoderEntry(Section):
    """Settings that only apply to `encoder`. They are kept apart so that objectives can reuse their names."""

    arguments: Arguments = {}  # noqa: RUF012


class Foreign(NamedTuple):
    """A user-supplied encoder, which is scored without pre-training."""

    reference: Reference
    spec: ForeignSpec


@dataclass(frozen=True)
class Method:
    name: str
    label: str
    data_type: str
    entry: str
    """The name in `methods` that defines this method. One entry with a sweep or kept epochs defines several."""
    stem: str
    """The prefix of this method's file names. Methods that share a pre-trained encoder share the prefix."""
    frozen: bool
    model: Model
    training: Pretraining
    options: dict[str, Any]
    objective: str | None = None
    file: Path | None = None
    """The file of a user-supplied objective."""
    code: str | None = None
    foreign: Foreign | None = None
    dataset: str | None = None
    """The data set to pre-train on, in place of `pretrain.dataset`."""
    kept_from: "Method | None" = None
    updates: int | None = None
    """The number of pre-training updates. If set, it replaces `training.epochs`."""
    defaults: tuple[tuple[str, Any], ...] = ()
    """The objective's settings that keep their default values, and so are not in `options`."""
    heads: tuple[tuple[str, int], ...] = ()
    """The options that set a transformer's number of attention heads."""
    latex_label: str = ""
    """The method's label in LaTeX, which is not escaped."""
    control: str | None = None
    sections: dict[str, Section] = field(default_factory=dict)
    """The complete settings of each scenario whose settings this method overrides."""
    family: str = ""
    swept: Point = field(default_factory=dict)
    """For a method from a sweep or kept epochs: the label of its `family`, and its swept values."""
    finetuner: FineTunerSpec | None = None
    finetuner_file: Path | None = None
    is_rival: bool = False
    """Whether this method was added as the behavioural cloning baseline of a fine-tuning method."""

    @property
    def needs_demonstrations(self) -> bool:
        """Whether this method needs a game's demonstrations, and so runs only in offline BC."""
        return self.control in ("blind", "centred") or bool(self.finetuner) or self.is_rival

    @property
    def is_own(self) -> bool:
        return self.file is not None or self.foreign is not None or self.model.backbone not in BACKBONES

    @property
    def follows_seed(self) -> bool:
        """Whether each of `pretrain.seeds` gives this method a different encoder."""
        return bool(self.objective) or not (self.control == "blind" or self.foreign or _starts_trained(self.model))

    @property
    def network_code(self) -> Path | None:
        """The Python file that `load_encoder` needs to rebuild this method's encoder, if any."""
        return (self.foreign.reference if self.foreign else _backbone(self.model)).code

    def encoder_spec(self, augmentation: Augmentation, seed: int = 0, data: str = "") -> EncoderSpec:
        # Checked here, because `model.latent` only has to suit the methods that run.
        for key, heads in self.heads:
            if self.model.latent % math.lcm(4, heads):
                raise UserError(
                    f"model.latent ({self.model.latent}) must be a multiple of 4, "
                    f"and of method_settings.{self.entry}.{key} ({heads})."
                )
        return EncoderSpec(
            objective=str(self.objective),
            code=self.code,
            options=self.options,
            model=self.model,
            augmentation=augmentation,
            training=self.training,
            seed=seed,
            data=data,
            updates=self.updates,
        )


def _backbone(model: Model) -> Reference:
    return Reference(model.backbone, model.arguments)


def _starts_trained(model: Model) -> bool:
    return model.backbone not in BACKBONES and _backbone(model).starts_trained


def built_method(settings: Settings, name: str, root: str, values: dict[str, Any]) -> Method:
    where = f"method_settings.{name}"
    entry = checked_entry(name, values)
    loop = {key: values[key] for key in values if key in Pretraining.model_fields}
    options = {key: values[key] for key in values if key not in Entry.model_fields and key not in loop}
    built_in = BUILT_IN.get(root, BUILT_IN["random"] if entry.finetuner else None)
    built_in = None if entry.objective or entry.encoder else built_in
    method = Method(
        name=name,
        label=entry.label or (BUILT_IN[name].label if name in BUILT_IN else name),
        data_type=entry.data_type or (built_in.data_type if built_in else "other"),
        entry=name,
        stem=root,
        frozen=entry.frozen,
        model=overridden(settings.model, entry.model, f"{where}.model"),
        training=overridden(narrowed(Pretraining, settings.pretrain), loop, where),
        options={},
        dataset=entry.dataset,
        latex_label=entry.latex_label or "",
        sections={
            key: overridden(scenario.settings_in(settings), own, f"{where}.{key}")
            for key, scenario in SCENARIOS.items()
            if (own := getattr(entry, key))
        },
    )
    signature = None
    if entry.objective and entry.encoder:
        raise UserError(f"{where} has both an objective and an encoder. Keep one.")
    if entry.encoder:
        given = {"arguments": options.pop("arguments", {})}
        reference = Reference(entry.encoder, validated(EncoderEntry, given, where).arguments)
        if reference.weights and (code := _backbone(method.model).code):  # default to model.backbone's code
            reference = Reference(reference.text, {"code": str(code), **reference.arguments})
        method = replace(method, foreign=Foreign(reference, reference.spec(f"{where}.arguments", as_backbone=False)))
    elif entry.objective:
        if entry.objective in BUILT_IN:
            raise UserError(f"{where}: `objective` takes a Python file. Write `like: {entry.objective}` instead.")
        file, class_name = split_reference(entry.objective)
        signature = objective_signature(file, class_name)
        if signature.frozen is not None:
            raise UserError(f"{signature.name} is a FineTuner, so give it as {where}.finetuner, and not as objective.")
        stem = check_name(f"own_{signature.name.lower()}")
        method = replace(method, objective=signature.name, file=file, code=code_hash(file), stem=stem)
    elif built_in is None:
        unknown = unknown_name("method", name, BUILT_IN)
        raise UserError(f"{unknown} A method of your own needs `like`, `objective` or `encoder` in {where}.")
    elif built_in.objective:
        signature = built_in_signature(built_in.objective)
        method = replace(method, objective=built_in.objective)
    else:
        method = replace(method, stem="random", control=built_in.control)
        if _starts_trained(method.model):
            label = "Initial weights" if name == "random" else method.label
            method = replace(method, label=entry.label or label, data_type=entry.data_type or "other")

    known = list(signature.options.model_fields) if signature else []
    method, tuned = _with_finetuner(method, entry, options, known) if entry.finetuner else (method, [])
    options = {key: options[key] for key in options if key not in tuned}
    if stray := [key for key in options if key not in known]:
        unknown = unknown_name("setting", stray[0], [*known, *tuned, *Entry.model_fields, *Pretraining.model_fields])
        hint = "Put a space after the colon." if ":" in stray[0] else str(unknown)
        if stray[0] == "arguments":
            hint = "`arguments` go beside `encoder`, or under `model` beside `backbone`."
        raise SettingError(f"{where}.{stray[0]}", f"In {where}: {hint}")
    if signature is None:
        if loop or entry.keep_epochs:
            key = next(iter(loop), "keep_epochs")
            advice = f" For fine-tuning, write offline_bc: {{{key}: ...}}." if key in Optimisation.model_fields else ""
            raise UserError(f"{name} is not pre-trained here, so {where} cannot set {key}.{advice}")
        return method
    checked = _checked(signature, options, where)
    fields = signature.options.model_fields
    heads = tuple((key, value) for key, value in checked if DIVIDES_LATENT in fields[key].metadata and key in options)
    options = checked.model_dump(exclude_defaults=True)
    defaults = tuple((key, value) for key, value in checked if key not in options and value is not NotImplemented)
    return replace(method, options=options, defaults=defaults, heads=heads)


def _checked(signature: Signature, options: dict[str, Any], where: str) -> Section:
    if taken := sorted(signature.options.model_fields.keys() & {*Entry.model_fields, *Pretraining.model_fields}):
        raise UserError(f"{signature.name} cannot call a setting '{taken[0]}': the workflow uses that name.")
    return validated(signature.options, options, where)


def _with_finetuner(
    method: Method, entry: Entry, options: dict[str, Any], known: list[str]
) -> tuple[Method, list[str]]:
    """Return the method with its fine-tuner, and the fine-tuner's keys. `known` lists the objective's keys."""
    where, (file, name) = f"method_settings.{method.name}", split_reference(str(entry.finetuner))
    if method.control == "blind":
        raise UserError(f"{where} is like blind, which has no network to fine-tune. Give it an encoder.")
    if (signature := objective_signature(file, name)).frozen is None:
        raise UserError(f"{where}.finetuner: {signature.name} must be a subclass of atari_pb.objectives.FineTuner.")
    own = {key: options[key] for key in options if key in signature.options.model_fields}
    if both := [key for key in own if key in known]:
        raise UserError(
            f"In {where}, {both[0]} is a setting of both {signature.name} and the objective. "
            f"Rename {signature.name}'s, or pre-train first and give the file as `encoder`."
        )
    own = _checked(signature, own, where).model_dump(exclude_defaults=True)
    finetuner = FineTunerSpec(objective=signature.name, code=code_hash(file), options=own)
    frozen = entry.frozen if "frozen" in entry.model_fields_set else bool(signature.frozen)
    return replace(method, finetuner=finetuner, finetuner_file=file, frozen=frozen), [*signature.options.model_fields]


def checked_entry(name: str, values: dict[str, Any]) -> Entry:
    known = {key: values[key] for key in values if key in Entry.model_fields}
    return validated(Entry, known, f"method_settings.{name}")

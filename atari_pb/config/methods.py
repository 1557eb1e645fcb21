"""Resolve the names in `methods` and their `method_settings` into `Method` objects."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import BeforeValidator, create_model

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.catalogue.methods import BUILT_IN, DATA_TYPES
from atari_pb.config.settings import Settings
from atari_pb.config.sweeps import Point, described, flat_sweep, nested, points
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
from atari_pb.specs.validation import SettingError, leaves, merged, narrowed, overridden, validated
from atari_pb.user_code.hashing import code_hash, split_reference
from atari_pb.user_code.references import Reference
from atari_pb.user_code.signatures import Signature, built_in_signature, objective_signature

MOST_METHODS, _LONGEST_CHAIN = 2000, 100


_NOT_INHERITED = ("label", "latex_label", "keep_epochs", "sweep")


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


def _inherited(settings: Settings, name: str, seen: tuple[str, ...] = ()) -> tuple[str, dict[str, Any]]:
    """Return the method at the end of the `like` chain, and the settings merged along the chain."""
    if name in seen:
        raise UserError(f"method_settings.{name} is `like` itself.")
    if (maker := entry_of(settings, name)) != name:
        return _made_by(settings, maker, name, seen)
    if name not in settings.method_settings and name not in BUILT_IN:
        raise unknown_name("method", name, [*BUILT_IN, *settings.method_settings])
    if len(seen) > _LONGEST_CHAIN:
        raise UserError(f"method_settings.{seen[0]} starts a chain of more than {_LONGEST_CHAIN} `like`s. Shorten it.")
    values = settings.method_settings.get(name, {})
    if not values.get("like"):
        return name, values
    root, base = _inherited(settings, str(values["like"]), (*seen, name))
    return root, merged({key: base[key] for key in base if key not in _NOT_INHERITED}, values)


def _made_by(settings: Settings, maker: str, name: str, seen: tuple[str, ...]) -> tuple[str, dict[str, Any]]:
    """Return the result of `_inherited` for a method that `maker`'s sweep or kept epochs define."""
    root, values = _inherited(settings, maker, (*seen, name))
    entry, made = _entry(maker, values), [method.name for method in _instances(settings, maker)]
    if name not in made:
        raise unknown_name("method", name, made)
    point, kept = divmod(made.index(name), 1 + len(entry.keep_epochs))
    stop = {"stop_epoch": entry.keep_epochs[kept - 1]} if kept else {}
    return root, _swept(values, list(points(entry.sweep))[point]) | stop


def _backbone(model: Model) -> Reference:
    return Reference(model.backbone, model.arguments)


def _starts_trained(model: Model) -> bool:
    return model.backbone not in BACKBONES and _backbone(model).starts_trained


def _method(settings: Settings, name: str, root: str, values: dict[str, Any]) -> Method:
    where = f"method_settings.{name}"
    entry = _entry(name, values)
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


def _entry(name: str, values: dict[str, Any]) -> Entry:
    known = {key: values[key] for key in values if key in Entry.model_fields}
    return validated(Entry, known, f"method_settings.{name}")


def method_count(settings: Settings, name: str) -> int:
    """Return the number of methods that an entry's sweep and kept epochs define."""
    entry = _entry(name, settings.method_settings.get(name, {}))
    return math.prod(map(len, entry.sweep.values())) * (1 + len(entry.keep_epochs))


def _swept(values: dict[str, Any], point: Point) -> dict[str, Any]:
    """Apply one combination of swept values. For an encoder without a fine-tuner, unknown keys go to `arguments`."""
    if (values.get("encoder") or "encoder" in point) and not (values.get("finetuner") or "finetuner" in point):
        known = (*Entry.model_fields, *EncoderEntry.model_fields, *Pretraining.model_fields)
        point = {key if key.partition(".")[0] in known else f"arguments.{key}": point[key] for key in point}
    overlay = nested(point)
    # Arguments given next to a sweep apply to every network in the sweep.
    for given, swept in ((values, overlay), (values.get("model"), overlay.get("model"))):
        if isinstance(given, dict) and isinstance(swept, dict) and "arguments" in given:
            swept.update(merged({"arguments": given["arguments"]}, swept))
    return merged(values, overlay)


def _makes_methods(settings: Settings, name: str) -> bool:
    entry = _entry(name, settings.method_settings[name])
    return bool(entry.sweep or entry.keep_epochs)


def entry_of(settings: Settings, name: str) -> str:
    """Return the entry whose sweep or kept epochs may define this method, or else `name` itself."""
    if name in settings.method_settings or name in BUILT_IN:
        return name
    makers = (key for key in settings.method_settings if name.startswith(f"{key}_") and _makes_methods(settings, key))
    return max(makers, key=len, default=name)


def _instances(settings: Settings, name: str) -> Iterator[Method]:
    if (maker := entry_of(settings, name)) != name:
        made = {method.name: method for method in _instances(settings, maker)}
        if name not in made:
            raise unknown_name("method", name, made)
        yield replace(made[name], entry=name, kept_from=None)
        return
    root, values = _inherited(settings, name)
    entry = _entry(name, values)
    for point in points(entry.sweep):
        method = _method(settings, name, root, _swept(values, point))
        sections = leaves({key: section.model_dump() for key, section in method.sections.items()})
        resolved = method.training.model_dump() | method.options | sections
        resolved |= method.finetuner.options if method.finetuner else {}
        swept = leaves({key: resolved.get(key, value) for key, value in point.items()})
        last = min(method.training.epochs, method.training.stop_epoch or method.training.epochs)
        method = replace(method, family=method.label, swept=swept | ({"epoch": last} if entry.keep_epochs else {}))
        if point:
            ending, remark = described(swept)
            method = replace(method, name=check_name(name + ending), label=f"{method.label} ({remark})", latex_label="")
        if method.foreign:
            method = replace(method, stem=method.name)
        yield method
        for epoch in entry.keep_epochs:
            if epoch >= last:
                raise UserError(f"{name} stops at epoch {last:g}, so keep_epochs must be below that, not {epoch:g}.")
            yield replace(
                method,
                name=check_name(f"{method.name}_epoch{epoch:g}"),
                label=f"{method.label} (epoch {epoch:g})",
                training=method.training.model_copy(update={"stop_epoch": epoch}),
                kept_from=method,
                swept=swept | {"epoch": epoch},
                latex_label="",
            )


def canonical_name(settings: Settings, name: str) -> str:
    if name not in settings.method_settings and name.lower() in BUILT_IN:
        return name.lower()
    _inherited(settings, entry_of(settings, name))
    return name


def _is_own(settings: Settings, name: str) -> bool:
    values = _inherited(settings, entry_of(settings, name))[1]
    return bool({"objective", "encoder", "finetuner"} & {*values, *_entry(name, values).sweep})


def _has_own_backbone(settings: Settings, name: str) -> bool:
    model = _entry(name, _inherited(settings, entry_of(settings, name))[1]).model
    return "backbone" in model and str(model["backbone"]).strip().lower() not in BACKBONES


def listed_methods(settings: Settings) -> list[str]:
    listed = [canonical_name(settings, name) for name in settings.methods]
    # Rerun the baselines, so that a change in the pipeline is not mistaken for a gain.
    if any(_is_own(settings, name) or _has_own_backbone(settings, name) for name in listed):
        listed = [*(canonical_name(settings, name) for name in settings.baselines), *listed]
    return list(dict.fromkeys(listed))


def check_methods(settings: Settings, but: Collection[str] = ()) -> None:
    """Check every method's settings, as far as possible without reading the user's files."""
    counts = {name: method_count(settings, name) for name in settings.method_settings}
    if sum(counts.values()) > MOST_METHODS:
        largest = max(counts, key=counts.__getitem__)
        raise SettingError(
            f"method_settings.{largest}",
            f"method_settings makes more than {MOST_METHODS:,} methods, with sweeps and kept epochs. "
            f"Try fewer values: {largest} has the most.",
        )
    for name in counts:
        if check_name(name) not in but and not _is_own(settings, name):
            list(_instances(settings, name))


def _cloning(settings: Settings, method: Method) -> Method:
    """Return a method's BC baseline: the same encoder, frozen, with the same demonstrations and update count."""
    shared, same = SCENARIOS["offline_bc"].settings_in(settings), ("runs", "rows", "transitions", "updates")
    own = shared.model_copy(update={key: getattr(method.sections.get("offline_bc", shared), key) for key in same})
    swept = {key: value for key, value in method.swept.items() if key.removeprefix("offline_bc.") in same}
    name = f"{method.name}_bc"
    family = f"BC on {method.foreign.reference.short_name if method.foreign else method.stem}"
    label = f"{family} ({described(swept)[1]})" if swept else family
    stem = name if method.foreign else method.stem
    named = replace(method, name=name, entry=name, stem=stem, label=label, latex_label="", family=family, swept=swept)
    return replace(named, sections={} if own == shared else {"offline_bc": own}, finetuner=None, frozen=True)


def rival_among(settings: Settings, method: Method, methods: Iterable[Method]) -> Method | None:
    """Return the method, if any, that is behavioural cloning on this fine-tuning method's encoder."""
    encoder = attrgetter("objective", "code", "options", "training", "model", "dataset", "foreign", "control")
    runs, wanted = attrgetter("frozen", "sections", "finetuner"), _cloning(settings, method)
    return next((each for each in methods if (encoder(each), runs(each)) == (encoder(wanted), runs(wanted))), None)


def resolve_methods(settings: Settings) -> list[Method]:
    """Return the listed methods and each fine-tuner's BC baseline. Unlisted methods are validated too."""
    listed = listed_methods(settings)
    check_methods(settings, but=listed)
    methods = [method for name in listed for method in _instances(settings, name)]
    for method in [each for each in methods if each.finetuner]:
        known = [*methods, *(_instances(settings, method.stem) if method.stem in BUILT_IN else ())]
        if (rival := rival_among(settings, method, known) or _cloning(settings, method)) not in methods:
            methods.append(replace(rival, is_rival=True))
    names = [method.name for method in methods]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"Two methods are called {twice[0]}. Rename one.")
    return methods

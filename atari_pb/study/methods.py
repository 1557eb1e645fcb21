"""From the names in `methods` and the map of their settings, to what each method is."""

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from atari_pb.catalogue.methods import BUILT_IN, DATA_TYPES
from atari_pb.errors import UserError, unknown_name
from atari_pb.files import sha256_of
from atari_pb.specs.code import code_hash
from atari_pb.specs.fields import (
    DIVIDES_LATENT,
    AtLeastOne,
    Duration,
    Maybe,
    Name,
    Section,
    Several,
    Table,
    check_name,
    one_of,
)
from atari_pb.specs.jobs import EncoderSpec, ForeignSpec
from atari_pb.specs.protocol import Augmentation, Model, Pretraining
from atari_pb.specs.validation import SettingError, merged, narrowed, overridden, validated
from atari_pb.study.settings import Settings
from atari_pb.study.signatures import built_in_signature, read_signature

MOST_METHODS, _LONGEST_CHAIN = 2000, 100


class Entry(Section):
    """The keys of a method's settings that are neither the loop's nor the objective's."""

    like: Maybe[Name] = None
    objective: Maybe[str] = None
    encoder: Maybe[str] = None
    label: Maybe[str] = None
    data_type: Maybe[Annotated[str, one_of("data type", DATA_TYPES)]] = None
    frozen: bool = True
    dataset: Maybe[Name] = None
    model: Table[Any] = {}  # noqa: RUF012
    keep_epochs: Several[Duration] = ()
    sweep: Table[AtLeastOne[Any]] = {}  # noqa: RUF012


@dataclass(frozen=True)
class Method:
    name: str
    label: str
    data_type: str
    entry: str
    """The name in `methods` that it comes from. A sweep or kept epochs make several methods of one."""
    stem: str
    """How its encoder's file name starts. Methods that share an encoder share this."""
    frozen: bool
    model: Model
    training: Pretraining
    options: dict[str, Any]
    objective: str | None = None
    file: Path | None = None
    """A user's objective, function or weights."""
    code: str | None = None
    foreign: ForeignSpec | None = None
    dataset: str | None = None
    """In place of `pretrain.dataset`."""
    kept_from: "Method | None" = None
    heads: tuple[tuple[str, int], ...] = ()
    """The options that count a transformer's heads."""

    @property
    def is_own(self) -> bool:
        return self.file is not None or self.foreign is not None

    def encoder_spec(self, augmentation: Augmentation, seed: int = 0, data: str = "") -> EncoderSpec:
        # Only here, since a width that suits the methods which run need not suit the others.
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
        )


def _inherited(settings: Settings, name: str, seen: tuple[str, ...] = ()) -> tuple[str, dict[str, Any]]:
    """The method at the end of the `like` chain, and the settings gathered on the way."""
    if name not in settings.method_settings and name not in BUILT_IN:
        raise unknown_name("method", name, [*BUILT_IN, *settings.method_settings])
    if name in seen:
        raise UserError(f"method_settings.{name} is `like` itself.")
    if len(seen) > _LONGEST_CHAIN:
        raise UserError(f"method_settings.{seen[0]} starts a chain of more than {_LONGEST_CHAIN} `like`s. Shorten it.")
    values = settings.method_settings.get(name, {})
    if not values.get("like"):
        return name, values
    root, base = _inherited(settings, str(values["like"]), (*seen, name))
    return root, merged({key: base[key] for key in base if key not in ("label", "keep_epochs", "sweep")}, values)


def _split_reference(reference: str) -> tuple[Path, str]:
    """`file.py:name`, or the file alone."""
    file, _, name = reference.rpartition(":")
    return (Path(file).expanduser(), name) if file.endswith(".py") else (Path(reference).expanduser(), "")


def _foreign(reference: str) -> tuple[ForeignSpec, Path | None]:
    if reference.startswith(("timm:", "timm/")):
        return ForeignSpec(kind="timm", name=reference[5:].removeprefix("timm/"), content=""), None
    file, function = _split_reference(reference)
    if file.suffix == ".py":
        if not function:
            raise UserError(f"Name the function that builds the encoder, as {file}:function.")
        return ForeignSpec(kind="function", name=function, content=code_hash(file)), file
    if not file.is_file():
        raise UserError(f"There is no encoder at {file}.")
    return ForeignSpec(kind="weights", name="", content=sha256_of(file)), file


def _method(settings: Settings, name: str, root: str, values: dict[str, Any]) -> Method:
    where = f"method_settings.{name}"
    entry = _entry(name, values)
    loop = {key: values[key] for key in values if key in Pretraining.model_fields}
    options = {key: values[key] for key in values if key not in Entry.model_fields and key not in loop}
    built_in = BUILT_IN.get(root) if not (entry.objective or entry.encoder) else None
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
    )
    signature = None
    if entry.objective and entry.encoder:
        raise UserError(f"{where} has both an objective and an encoder. Keep one.")
    if entry.encoder:
        foreign, file = _foreign(entry.encoder)
        method = replace(method, foreign=foreign, file=file, stem="foreign")
    elif entry.objective:
        if entry.objective in BUILT_IN:
            raise UserError(f"{where}: `objective` takes a Python file. Write `like: {entry.objective}` instead.")
        file, class_name = _split_reference(entry.objective)
        signature = read_signature(file, class_name)
        stem = check_name(f"own_{signature.name.lower()}")
        method = replace(method, objective=signature.name, file=file, code=code_hash(file), stem=stem)
    elif built_in is None:
        hint = unknown_name("method", name, BUILT_IN)
        raise UserError(f"{hint} A method of your own needs `like`, `objective` or `encoder` in {where}.")
    elif built_in.objective:
        signature = built_in_signature(built_in.objective)
        method = replace(method, objective=built_in.objective)
    else:
        method = replace(method, stem="random")

    known = list(signature.options.model_fields) if signature else []
    if stray := [key for key in options if key not in known]:
        hint = unknown_name("setting", stray[0], [*known, *Entry.model_fields, *Pretraining.model_fields])
        cure = "Put a space after the colon." if ":" in stray[0] else hint
        raise SettingError(f"{where}.{stray[0]}", f"In {where}: {cure}")
    if signature is None:
        if loop or entry.keep_epochs:
            raise UserError(f"{name} is not pre-trained here, so {where} cannot set {next(iter(loop), 'keep_epochs')}.")
        return method
    if taken := [key for key in known if key in Entry.model_fields or key in Pretraining.model_fields]:
        raise UserError(f"{signature.name} cannot call a setting '{taken[0]}': the workflow uses that name.")
    checked = validated(signature.options, options, where)
    fields = signature.options.model_fields
    heads = tuple((key, value) for key, value in checked if DIVIDES_LATENT in fields[key].metadata and key in options)
    return replace(method, options=checked.model_dump(exclude_defaults=True), heads=heads)


def _entry(name: str, values: dict[str, Any]) -> Entry:
    known = {key: values[key] for key in values if key in Entry.model_fields}
    return validated(Entry, known, f"method_settings.{name}")


def method_count(settings: Settings, name: str) -> int:
    """How many methods an entry's sweep and kept epochs make of it."""
    entry = _entry(name, settings.method_settings.get(name, {}))
    return math.prod(map(len, entry.sweep.values())) * (1 + len(entry.keep_epochs))


def _instances(settings: Settings, name: str) -> Iterator[Method]:
    root, values = _inherited(settings, name)
    entry = _entry(name, values)
    for choice in itertools.product(*entry.sweep.values()):
        point = dict(zip(entry.sweep, choice, strict=True))
        method = _method(settings, name, root, merged(values, point))
        if point:
            resolved = method.training.model_dump() | method.options
            shown = {key: _show(resolved.get(key, value)) for key, value in point.items()}
            method = replace(
                method,
                name=check_name(name + "".join(f"_{key}{value}" for key, value in shown.items())),
                label=f"{method.label} ({', '.join(f'{key} {value}' for key, value in shown.items())})",
            )
        yield method
        last = min(method.training.epochs, method.training.stop_epoch or method.training.epochs)
        for epoch in entry.keep_epochs:
            if epoch >= last:
                raise UserError(f"{name} stops at epoch {last:g}, so keep_epochs must be below that, not {epoch:g}.")
            yield replace(
                method,
                name=check_name(f"{method.name}_epoch{epoch:g}"),
                label=f"{method.label} (epoch {epoch:g})",
                training=method.training.model_copy(update={"stop_epoch": epoch}),
                kept_from=method,
            )


def _show(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "-".join(map(_show, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def spelt_right(settings: Settings, name: str) -> str:
    if name not in settings.method_settings and name.lower() in BUILT_IN:
        return name.lower()
    _inherited(settings, name)
    return name


def _is_own(settings: Settings, name: str) -> bool:
    return bool({"objective", "encoder"} & set(_inherited(settings, name)[1]))


def listed_methods(settings: Settings) -> list[str]:
    listed = [spelt_right(settings, name) for name in settings.methods]
    if any(_is_own(settings, name) for name in listed):  # so that a change in the pipeline is not taken for a gain
        listed = [*(spelt_right(settings, name) for name in settings.baselines), *listed]
    return list(dict.fromkeys(listed))


def check_methods(settings: Settings, but: Collection[str] = ()) -> None:
    """Check every method's settings, as far as that needs none of the user's files."""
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


def resolve_methods(settings: Settings) -> list[Method]:
    """The listed methods. The settings of the others are checked too."""
    listed = listed_methods(settings)
    check_methods(settings, but=listed)
    methods = [method for name in listed for method in _instances(settings, name)]
    names = [method.name for method in methods]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"Two methods are called {twice[0]}. Rename one.")
    return methods

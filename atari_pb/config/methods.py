"""Resolve the names in `methods` into `Method` objects, following `like`, sweeps, kept epochs and baselines."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Any

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.catalogue.methods import BUILT_IN
from atari_pb.config.method_entry import EncoderEntry, Entry, Method, built_method, checked_entry
from atari_pb.config.settings import Settings
from atari_pb.config.sweeps import Point, described, nested, points
from atari_pb.errors import UserError, unknown_name
from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.fields import check_name
from atari_pb.specs.protocol import Pretraining
from atari_pb.specs.validation import SettingError, leaves, merged

MOST_METHODS, _LONGEST_CHAIN = 2000, 100
_NOT_INHERITED = ("label", "latex_label", "keep_epochs", "sweep")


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
    entry, made = checked_entry(maker, values), [method.name for method in _instances(settings, maker)]
    if name not in made:
        raise unknown_name("method", name, made)
    point, kept = divmod(made.index(name), 1 + len(entry.keep_epochs))
    stop = {"stop_epoch": entry.keep_epochs[kept - 1]} if kept else {}
    return root, _swept(values, list(points(entry.sweep))[point]) | stop


def method_count(settings: Settings, name: str) -> int:
    """Return the number of methods that an entry's sweep and kept epochs define."""
    entry = checked_entry(name, settings.method_settings.get(name, {}))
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
    entry = checked_entry(name, settings.method_settings[name])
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
    entry = checked_entry(name, values)
    for point in points(entry.sweep):
        method = built_method(settings, name, root, _swept(values, point))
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
    return bool({"objective", "encoder", "finetuner"} & {*values, *checked_entry(name, values).sweep})


def _has_own_backbone(settings: Settings, name: str) -> bool:
    model = checked_entry(name, _inherited(settings, entry_of(settings, name))[1]).model
    return "backbone" in model and str(model["backbone"]).strip().lower() not in BACKBONES


def listed_methods(settings: Settings) -> list[str]:
    listed = [canonical_name(settings, name) for name in settings.methods]
    # Rerun the baselines, so that a change in the pipeline is not mistaken for a gain.
    if any(_is_own(settings, name) or _has_own_backbone(settings, name) for name in listed):
        listed = [*(canonical_name(settings, name) for name in settings.baselines), *listed]
    return list(dict.fromkeys(listed))


def check_methods(settings: Settings) -> None:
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
        if not _is_own(settings, check_name(name)):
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
    """Return the listed methods and each fine-tuner's BC baseline."""
    methods = [method for name in listed_methods(settings) for method in _instances(settings, name)]
    for method in [each for each in methods if each.finetuner]:
        known = [*methods, *(_instances(settings, method.stem) if method.stem in BUILT_IN else ())]
        if (rival := rival_among(settings, method, known) or _cloning(settings, method)) not in methods:
            methods.append(replace(rival, is_rival=True))
    names = [method.name for method in methods]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"Two methods are called {twice[0]}. Rename one.")
    return methods

"""Turning the arguments of `evaluate` or `pretrain` into a study, and building its files."""

import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from atari_pb.api.child import make, one_call_at_a_time
from atari_pb.catalogue.methods import BUILT_IN
from atari_pb.config.checks import lone_seeds
from atari_pb.config.loading import load_settings, workflow_here
from atari_pb.config.methods import entry_of
from atari_pb.config.settings import Paths, Settings
from atari_pb.errors import UserError, os_errors_explained, unknown_name
from atari_pb.machine import visible_gpus
from atari_pb.progress import log
from atari_pb.specs.validation import merged
from atari_pb.study.jobs import Job, unfinished
from atari_pb.study.study import Study

if TYPE_CHECKING:
    from atari_pb.user_code.live import Live

_ROLES = ("encoder", "objective", "finetuner")
_LONGEST_NAME = 64


def _plain(value: Any) -> Any:
    """Convert a path, array, range or set to the value that YAML would give."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, range | set | frozenset):
        return sorted(value)
    raise UserError(f"{value!r:.80} cannot be a setting. Give text, numbers, lists and dicts, as in config.yaml.")


def _as_yaml(values: Mapping[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(values, default=_plain))


def _name_in(reference: str) -> str:
    """Return the reference's timm model, function or class name, or else its file's stem."""
    if reference.startswith(("timm:", "timm/")):
        return reference[5:].removeprefix("timm/")
    return reference.rpartition(":")[2] if ".py:" in reference else Path(reference).stem


def _subjects(subject: object, role: str) -> list[tuple[str | None, object]]:
    """List the encoders or the objective in `subject`, each with the name that the user gave it, if any."""
    subjects: list[tuple[str | None, object]] = [(None, subject)]
    if role == "encoder" and isinstance(subject, list | tuple):
        subjects = [(None, each) for each in subject]
    elif role == "encoder" and isinstance(subject, Mapping) and not {*_ROLES, "like"} & set(subject):
        subjects = [(str(name), each) for name, each in subject.items()]
        if any(type(each).__name__ in ("Tensor", "Parameter") for _, each in subjects):
            raise UserError("The encoder is a state dict. Load it into its module, and give that.")
    if not subjects:
        raise UserError("There is no encoder to score.")
    return subjects


class Call:
    """One API call. `subject` is a method's name, a dict of its settings, an encoder (or several), or an objective."""

    def __init__(self, subject: object, role: str, settings: Mapping[str, Any], cleanup: ExitStack) -> None:
        self._scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="atari-pb-"))).resolve()
        self._cleanup, self._live = cleanup, list["Live"]()
        if "finetuner" in settings:
            raise UserError('`finetuner` is a key of a method. Write evaluate({"encoder": ..., "finetuner": ...}).')
        given = settings.get("method_settings") or {}
        if not (isinstance(given, Mapping) and all(isinstance(each, Mapping) for each in given.values())):
            raise UserError("method_settings should map each method's name to a dict of its settings.")
        self._methods = {name: self._with_files(entry) for name, entry in given.items()}
        left_out = {"method_settings", *(["scale"] if settings.get("scale") is None else [])}
        self._settings = _as_yaml(self._with_backbones({key: settings[key] for key in settings if key not in left_out}))
        self._default_scale = "demo"
        whole = {name: entry for name, entry in self._methods.items() if {*_ROLES, "like"} & set(entry)}
        named = whole if "methods" in settings else {}
        self.shared = self._loaded(named, {})
        """The call's settings, before the methods of `subject` are added."""
        on_gpu = self.shared.compute.device in ("auto", "cuda") and visible_gpus()
        if role == "encoder" and on_gpu and (workflow_here() / "scales" / "quick.yaml").exists():
            self._default_scale = "quick"
            self.shared = self._loaded(named, {})
        self._own = set[str]()
        self.names = list(dict.fromkeys(self._named(each, role, label) for label, each in _subjects(subject, role)))
        for line in lone_seeds(self.shared, self._settings):
            log(line)

    def _sent(self, thing: object, as_backbone: bool = False) -> "Live":
        from atari_pb.user_code.live import Live

        self._live.append(live := Live(thing, self._scratch, as_backbone))
        self._cleanup.callback(live.forget)
        return live

    def _with_backbones(self, values: Mapping[str, Any]) -> dict[str, Any]:
        values = {
            key: self._with_backbones(each) if isinstance(each, Mapping) else each for key, each in values.items()
        }
        if callable(values.get("backbone")):
            values["backbone"] = self._sent(values["backbone"], as_backbone=True).reference
        return values

    def _with_files(self, entry: Mapping[str, Any]) -> dict[str, Any]:
        entry = self._with_backbones(entry)
        for key in _ROLES:
            if not isinstance(entry.get(key), str | os.PathLike | None):
                live = self._sent(entry.pop(key))
                if key == "finetuner" != live.role:
                    raise UserError(f"A finetuner is a file or a subclass of FineTuner, and {live.name} is neither.")
                entry[live.role] = live.reference
        return entry

    def _is_made_by_a_sweep(self, name: str) -> bool:
        given = {key: entry for key, entry in self._methods.items() if name.startswith(f"{key}_")}
        return entry_of(self._loaded(given, {"methods": ["random"]}), name) != name

    def _named(self, subject: object, role: str, given: str | None) -> str:
        known = [*BUILT_IN, *self.shared.method_settings, *self._methods]
        if isinstance(subject, str) and any(subject.startswith(f"{each}_") for each in known) and subject not in known:
            known += [subject] if self._is_made_by_a_sweep(subject) else []
        if isinstance(subject, type):  # use a built-in objective's method name, which has its settings
            path = f"{subject.__module__}:{subject.__name__}"
            subject = next((name for name, method in BUILT_IN.items() if method.objective == path), subject)
        if isinstance(subject, str) and (subject in known or subject.lower() in BUILT_IN):
            if (name := subject if subject in known else subject.lower()) == given or given is None:
                return name
            subject = {"like": name}
        if isinstance(subject, str) and subject.isidentifier() and not Path(subject).exists():
            raise unknown_name("method or file", subject, known)
        if subject is None:
            raise UserError(f"The {role} is None.")
        entry = self._with_files(subject if isinstance(subject, Mapping) else {role: subject})
        label = given or _name_in(str(next(filter(None, map(entry.get, ("finetuner", *_ROLES, "like"))), None)))
        name = re.sub(r"[^A-Za-z0-9_.+-]", "_", label if given else label.lower()).lstrip(".+-") or "yours"
        name = name[: _LONGEST_NAME if given else _LONGEST_NAME - 12]  # a generated name leaves space for a sweep
        if name in self._own:  # for example, two modules of one class
            stem = name[: _LONGEST_NAME - 4]
            number = next(number for number in count(2) if f"{stem}_{number}" not in self._own)
            name, label = f"{stem}_{number}", label if given else f"{label} ({number})"
        self._own.add(name)
        # If another method is already defined under this name, rename the subject. Otherwise merge their settings.
        if name in (*BUILT_IN, *self.shared.method_settings) or {*_ROLES, "like"} & set(self._methods.get(name, ())):
            name = label = f"your_{name}"[:_LONGEST_NAME]
        self._methods[name] = {"label": label} | self._methods.get(name, {}) | entry
        return name

    def _loaded(self, methods: Mapping[str, Any], overrides: Mapping[str, Any]) -> Settings:
        values = merged(self._settings | {"method_settings": methods}, overrides)
        return load_settings(workflow_here(), _as_yaml(values), self._default_scale)

    def study(self, **overrides: Any) -> Study:
        """Build the study without ablations. Paths are made absolute, since Snakemake runs in another folder."""
        settings = self._loaded(
            self._methods, {"ablations": [], "mode_change": {"games": []}, "baselines": [], **overrides}
        )
        paths = Paths(**{key: path and path.expanduser().absolute() for key, path in settings.paths})
        study = Study(settings.model_copy(update={"paths": paths}))
        return Study(study.settings) if study.data.prove_sources() else study

    def make(self, study: Study, targets: Sequence[Job], first: Sequence[Job]) -> None:
        if unfinished(targets):
            for live in self._live:
                live.write()
            make(study, targets, first, self._scratch)


@contextmanager
def calling(subject: object, role: str, settings: Mapping[str, Any]) -> Iterator[Call]:
    with os_errors_explained(), ExitStack() as cleanup:
        call = Call(subject, role, settings, cleanup)
        # File names depend on files that an earlier call may still be writing, so planning waits for the lock too.
        with one_call_at_a_time(call.shared.paths.results.expanduser().absolute()):
            yield call

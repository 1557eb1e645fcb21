"""Finding, renaming and upgrading what earlier releases stored. Each format's reader checks its own old checksums."""

import os
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from atari_pb.catalogue.methods import BUILT_IN
from atari_pb.errors import UserError
from atari_pb.files import Header, read_json, read_tensor_header, sha256_of, write_json
from atari_pb.specs.jobs import EmulatorSpec, ForeignSpec, digest
from atari_pb.specs.timm_arguments import may_change_layers
from atari_pb.suites.atari.score_counters import FALSE_JUMPS
from atari_pb.user_code.asking import ask
from atari_pb.user_code.behaviour import Behaviours

_NEW_IN_FORMAT_3 = ("scenarios", "limits.", "teacher.", "record.", "datasets.", "environments.", "report.encoder_luck")
_FEWEST_STEPS_TO_FILL = 1000


def refuse_old_rules(root: Path) -> None:
    """Release 0.3 had a job for each run, which today's planner does not serve."""
    if (rules := root / "rules" / "finetune.smk").exists() and b'RUN.input("trained_by")' in rules.read_bytes():
        folder = shlex.quote(os.path.relpath(root))
        raise UserError(f"an older release wrote this workflow. Run `atari-pb init --upgrade {folder}`.")


def move_waiting_runs(results: Path) -> None:
    """Up to release 0.3, a group's finished runs waited under resume/ for jobs that moved them."""
    for path in list(results.glob("resume/runs/*/*/*.*")):
        run = results / path.relative_to(results / "resume").with_suffix(".json")
        if path.suffix in (".json", ".own") and not run.exists():
            run.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, run)
        elif path.suffix in (".json", ".own", ".error", ".delivered"):  # the last is a copy of a run that was in place
            path.unlink()


def corrected(path: Path, emulator: EmulatorSpec) -> Path:
    """`path`, or a new name if release 0.1 made that file and an episode was long enough to fill its score counter."""
    if emulator.game not in FALSE_JUMPS or emulator.max_steps < _FEWEST_STEPS_TO_FILL:
        return path
    stem, _, suffix = path.stem.rpartition("-")
    again = path.with_stem(f"{stem}-{digest([suffix, 'score counters'])}")
    try:
        with path.open("rb") as file:
            if b'"format_version": 1,' not in file.read(80):
                return path
        longest = max(episode["length"] for episode in read_json(path)["episodes"])
    except FileNotFoundError:
        return again if again.exists() else path
    except (UserError, LookupError):  # the report says what is wrong with it
        return path
    return again if longest >= _FEWEST_STEPS_TO_FILL else path


def changed_files(loaded: Mapping[str, str]) -> str | None:
    """Release 0.2 noted the files that an objective or a policy read. The hash of what they are now, if not that."""
    now = {name: sha256_of(Path(name)) if Path(name).is_file() else "" for name in loaded}
    return None if now == loaded else digest(now)


def earlier_imports(results: Path, spec: ForeignSpec, trained: bool) -> Iterator[tuple[Path, str]]:
    """The files that a release up to 0.2 may have made of this network, and their hashes.

    Other code may give the same outputs, but those releases kept nothing by which to tell that it trains alike.
    """
    for path in sorted((results / "encoders").glob("[!.]*.safetensors")):
        if "-imported-" in path.name or path.name.startswith("foreign-"):
            header = read_tensor_header(path)
            comparable = spec.kind == "function" and "fingerprint" in header and not trained
            kept = {"content": spec.content} if comparable else {}
            if spec.made({**header.get("settings", {}), "loaded": None, **kept}):
                yield path, path.stem.rpartition("-")[2]


def stored_timm_spec(spec: ForeignSpec, path: Callable[[ForeignSpec], Path], behaviours: Behaviours) -> ForeignSpec:
    """The spec, or the one without a size under which a release up to 0.3 stored the same network."""
    earlier = spec.model_copy(update={"arguments": {k: v for k, v in spec.arguments.items() if k != "img_size"}})
    spec = _rechecked(spec, path(spec), behaviours)
    if "frames" not in spec.arguments or path(spec).exists():
        return spec
    earlier = _rechecked(earlier, path(earlier), behaviours)
    verdict = behaviours.path("timm size", spec.suffix())
    return earlier if _verdict(verdict, "has_stored_size", path(earlier), spec) else spec


def _verdict(kept: Path, question: str, stored: Path, spec: ForeignSpec, unless: str = "") -> bool | None:
    """What a child process finds of a stored timm model, `unless` its header has that key. The answer is kept."""
    if kept.exists():
        return read_json(kept)
    answer = None
    with suppress(UserError, OSError):  # results can be reported on without timm, and without writing
        if stored.exists() and unless not in read_tensor_header(stored):
            write_json(kept, answer := ask(f"atari_pb.models.importing:{question}", stored, spec))
    return answer


def _rechecked(spec: ForeignSpec, stored: Path, behaviours: Behaviours) -> ForeignSpec:
    """The spec, or one with a new name if release 0.3 stored another network than its checkpoint's."""
    if not (spec.content or (spec.arguments.get("pretrained", True) and may_change_layers(spec.arguments))):
        return spec
    verdict = behaviours.path("timm", spec.suffix())
    is_right = _verdict(verdict, "loads_as_stored", stored, spec, unless="all_tensors_checked") is not False
    return spec if is_right else spec.model_copy(update={"content": digest([spec.content, "all tensors"])})


def _own_settings(recipe: Header, shared: Header) -> Header:
    """As far as format 2 shows them."""
    model = {"neck": recipe.get("neck")} | recipe.get("model", {})
    head = {f"model.{key}": model[key] for key in ("neck", "hidden", "latent", "head_std") if key in model}
    return ({} if recipe.get("frozen") else {"frozen": False}) | {k: v for k, v in head.items() if v != shared.get(k)}


def upgraded(result: Header) -> Header:
    """A saved result in today's format."""
    for each in result["methods"].values():
        if each.get("step") is not None:  # kept epochs, from before they were a sweep like any other
            each.update(family=each["training"], swept={"epoch": each["step"]})
    if result["format_version"] >= 3:
        return result
    shared = result["protocol"]["settings"]
    methods = {
        name: each
        if name.removeprefix("shipped:") in BUILT_IN
        else each | {"own": _own_settings(each["recipe"], shared)}
        for name, each in result["methods"].items()
    }
    return result | {"protocol": result["protocol"] | {"unrecorded": _NEW_IN_FORMAT_3}, "methods": methods}

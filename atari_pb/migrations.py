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
    """Refuse the rules of release 0.3, whose one job per run the current planner does not support."""
    if (rules := root / "rules" / "finetune.smk").exists() and b'RUN.input("trained_by")' in rules.read_bytes():
        folder = shlex.quote(os.path.relpath(root))
        raise UserError(f"an older release wrote this workflow. Run `atari-pb init --upgrade {folder}`.")


def move_waiting_runs(results: Path) -> None:
    """Move into runs/ the finished runs that releases up to 0.3 left under resume/."""
    for path in list(results.glob("resume/runs/*/*/*.*")):
        run = results / path.relative_to(results / "resume").with_suffix(".json")
        if path.suffix in (".json", ".own") and not run.exists():
            run.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, run)
        elif path.suffix in (".json", ".own", ".error"):
            path.unlink()


def corrected(path: Path, emulator: EmulatorSpec) -> Path:
    """Return `path`, or a new name if release 0.1 made it and an episode could have overflowed the score counter."""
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
    except (UserError, LookupError):  # the report will describe the damaged file
        return path
    return again if longest >= _FEWEST_STEPS_TO_FILL else path


def changed_files(loaded: Mapping[str, str]) -> str | None:
    """Return a new hash if the files that release 0.2 recorded for an objective or policy have changed, or None."""
    now = {name: sha256_of(Path(name)) if Path(name).is_file() else "" for name in loaded}
    return None if now == loaded else digest(now)


def earlier_imports(results: Path, spec: ForeignSpec, trained: bool) -> Iterator[tuple[Path, str]]:
    """Yield the files, and their hashes, that releases up to 0.2 may have imported from this network.

    Those releases recorded nothing about training, so a network whose code has changed matches only if it is frozen.
    """
    for path in sorted((results / "encoders").glob("[!.]*.safetensors")):
        if "-imported-" in path.name or path.name.startswith("foreign-"):
            header = read_tensor_header(path)
            comparable = spec.kind == "function" and "fingerprint" in header and not trained
            kept = {"content": spec.content} if comparable else {}
            if spec.made({**header.get("settings", {}), "loaded": None, **kept}):
                yield path, path.stem.rpartition("-")[2]


def stored_timm_spec(spec: ForeignSpec, path: Callable[[ForeignSpec], Path], behaviours: Behaviours) -> ForeignSpec:
    """Return the spec. Drop `img_size` to reuse a file of the same network from a release up to 0.3, if one exists."""
    earlier = spec.model_copy(update={"arguments": {k: v for k, v in spec.arguments.items() if k != "img_size"}})
    spec = _rechecked(spec, path(spec), behaviours)
    if "frames" not in spec.arguments or path(spec).exists():
        return spec
    earlier = _rechecked(earlier, path(earlier), behaviours)
    verdict = behaviours.path("timm size", spec.suffix())
    return earlier if _verdict(verdict, "has_stored_size", path(earlier), spec) else spec


def _verdict(kept: Path, question: str, stored: Path, spec: ForeignSpec, unless: str = "") -> bool | None:
    """Check a stored timm model in a child process, and cache the answer. Skip files with the header key `unless`."""
    if kept.exists():
        return read_json(kept)
    answer = None
    with suppress(UserError, OSError):  # results can be reported on without timm, and without writing
        if stored.exists() and unless not in read_tensor_header(stored):
            write_json(kept, answer := ask(f"atari_pb.models.importing:{question}", stored, spec))
    return answer


def _rechecked(spec: ForeignSpec, stored: Path, behaviours: Behaviours) -> ForeignSpec:
    """Return the spec. Change its hash, to import again, if release 0.3 stored weights unlike the checkpoint's."""
    if not (spec.content or (spec.arguments.get("pretrained", True) and may_change_layers(spec.arguments))):
        return spec
    verdict = behaviours.path("timm", spec.suffix())
    is_right = _verdict(verdict, "loads_as_stored", stored, spec, unless="all_tensors_checked") is not False
    return spec if is_right else spec.model_copy(update={"content": digest([spec.content, "all tensors"])})


def _own_settings(recipe: Header, shared: Header) -> Header:
    """Return the settings in which a method differs from the shared ones, as far as format 2 recorded them."""
    model = {"neck": recipe.get("neck")} | recipe.get("model", {})
    head = {f"model.{key}": model[key] for key in ("neck", "hidden", "latent", "head_std") if key in model}
    return ({} if recipe.get("frozen") else {"frozen": False}) | {k: v for k, v in head.items() if v != shared.get(k)}


def upgraded(result: Header) -> Header:
    """Convert a saved result to the current format."""
    for each in result["methods"].values():
        if each.get("step") is not None:  # older results did not store kept epochs as a sweep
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

"""Reading the config: `config.yaml`, then the scale's file, then the user's overrides."""

import json
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from atari_pb.config.checks import check_settings
from atari_pb.config.departures import PAPER_PROTOCOL
from atari_pb.config.names import origin_table
from atari_pb.config.settings import STUDY_SECTIONS, Settings
from atari_pb.config.yaml_loader import BoundedLoader, key_line
from atari_pb.errors import UserError, unknown_name
from atari_pb.files import decode_text
from atari_pb.specs.validation import SettingError, leaves, merged, validated

LARGEST_CONFIG = 1 << 20
_BESIDE_SETTINGS = ("settings", "folder", "files", "checksum")
_LIFTED_BY = {"methods": {"methods"}, "games": {"games.finetune", "games.exclude"}, "seeds": {"seeds"}}


def shipped_workflow() -> Path:
    """The folder with the Snakefile: inside an installed package, or else the checkout."""
    package = Path(__file__).resolve().parents[1]
    return package.parent if (package.parent / "Snakefile").exists() else package / "shipped"


def workflow_here() -> Path:
    """Return the working directory if it has a workflow, or else the folder of the shipped workflow."""
    return Path() if Path("rules/setup.smk").exists() and Path("config.yaml").exists() else shipped_workflow()


def _whitespace_hint(text: str) -> str:
    """Return a hint if the text has a tab or a no-break space, which YAML rejects without saying why."""
    found = re.search(r"^ *[\t\xa0]|:\xa0", text, re.MULTILINE)
    line = found and text.count("\n", 0, found.start()) + 1
    return f" Line {line} has a tab or a no-break space: use plain spaces." if line else ""


@lru_cache(maxsize=32)
def _parsed(text: str) -> Any:
    """Parse a text once. One call loads config.yaml several times, and parsing it takes a tenth of a second."""
    return yaml.load(text, BoundedLoader)


def parse_yaml(text: str, place: object) -> Any:
    try:
        return deepcopy(_parsed(text))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        start = error.context_mark  # an open bracket is noticed only on a later line
        opened = f" ({error.context} from line {start.line + 1})" if start and error.context else ""
        raise UserError(f"{place}{line}: {error.problem}{opened}.{_whitespace_hint(text)}") from None
    except yaml.reader.ReaderError as error:
        line = f", line {text.count(chr(10), 0, error.position) + 1}"
        raise UserError(f"{place}{line}: {str(error).splitlines()[0]}.") from None


def read_yaml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > LARGEST_CONFIG:
        raise UserError(f"{path} is larger than {LARGEST_CONFIG:,} bytes, which is too large for a config file.")
    values = parse_yaml(decode_text(path.read_bytes()), path)
    if not isinstance(values, dict | None):
        raise UserError(f"{path} should hold `key: value` lines.")
    return values or {}


def _located(mistake: SettingError, layers: Sequence[tuple[Path | None, Mapping[str, Any]]]) -> UserError:
    """Add to an error the file and line of the last config layer that sets its key."""
    for path, values in reversed(layers):
        said = {leaf: value for leaf, value in leaves(values).items() if value != {} and mistake.concerns(leaf)}
        for leaf, value in said.items():
            if path is None:
                return mistake
            line = key_line(decode_text(path.read_bytes()), min(leaf, mistake.key, key=len))
            if value is None and mistake.key.startswith(f"{leaf}."):
                return UserError(
                    f"{path}, line {line}: {leaf} is empty. Indent its settings under it, or delete the line."
                )
            return UserError(f"{path}, line {line}: {mistake}")
    return mistake


def _without_lifted_limits(
    overlay: dict[str, Any], base: Mapping[str, Any], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Drop the scale's limits on the methods, games or seeds that the user set, in `overrides` or in `base`."""
    if not isinstance(limits := overlay.get("limits"), dict):
        return overlay
    paper = json.loads(PAPER_PROTOCOL.read_text())
    typed = {
        *leaves(overrides),
        *(key for key in ("methods", "seeds") if key not in overlay and base.get(key) != paper[key]),
    }
    lifted = {key: None for key, by in _LIFTED_BY.items() if typed & by}
    return merged(overlay, {"limits": dict.fromkeys(limits, lifted)})


def _with_overlay(values: Mapping[str, Any], overlay: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `overlay` into `values`. A single name in `data.origin` still applies to games that `overlay` omits."""
    if isinstance(data := values.get("data"), Mapping) and "origin" in data:
        values = {**values, "data": {**data, "origin": origin_table(data["origin"])}}
    return merged(values, overlay)


def load_settings(
    root: Path, overrides: Mapping[str, Any] | None = None, default_scale: str = "demo", files: Sequence[Path] = ()
) -> Settings:
    """Load and validate the settings. `files` are the sources of `overrides`, which error messages cite."""
    overrides, given = overrides or {}, [(path, read_yaml(path)) for path in files]
    if isinstance(started := overrides.get("settings"), Mapping):  # results/settings.json
        overrides = merged(started, {key: overrides[key] for key in overrides if key not in _BESIDE_SETTINGS})
    layers = [(root / "config.yaml", values := read_yaml(root / "config.yaml"))]
    scale = str(overrides.get("scale") or values.get("scale") or default_scale)
    overlays = {path.stem: path for path in sorted((root / "scales").glob("*.yaml"))}
    scale = scale if scale in overlays else scale.lower()
    if scale != "paper":
        if scale not in overlays:
            raise unknown_name("scale", scale, [*overlays, "paper"])
        layers.append((overlays[scale], overlay := read_yaml(overlays[scale])))
        overlay = {key: overlay[key] for key in overlay if key in values or key not in STUDY_SECTIONS}
        values = _with_overlay(values, _without_lifted_limits(overlay, values, overrides))
    try:
        settings = validated(Settings, _with_overlay(values, overrides) | {"scale": scale})
        check_settings(settings)
    except SettingError as mistake:
        in_files = {leaf: value for _, layer in given for leaf, value in leaves(layer).items()}
        typed = {leaf: value for leaf, value in leaves(overrides).items() if in_files.get(leaf, ...) != value}
        raise _located(mistake, [*layers, *given, (None, typed)]) from None
    return settings

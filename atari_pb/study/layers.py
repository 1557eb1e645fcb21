"""Reading the config: `config.yaml`, the scale's overlay, and then the user's overrides."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from atari_pb.errors import UserError, unknown_name
from atari_pb.files import decode_text
from atari_pb.specs.validation import merged, validated
from atari_pb.study.settings import Settings

LARGEST_CONFIG = 1 << 20


def shipped_workflow() -> Path:
    """The folder with the Snakefile: inside an installed package, or else the checkout."""
    package = Path(__file__).resolve().parents[1]
    return package.parent if (package.parent / "Snakefile").exists() else package / "workflow"


def workflow_here() -> Path:
    """The workflow in the working folder, or else the one that is shipped."""
    return Path() if Path("rules/setup.smk").exists() and Path("config.yaml").exists() else shipped_workflow()


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value != "<<":
                if key.value in seen:  # YAML would keep the last one, and drop a whole section without a word
                    raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def parse_yaml(text: str, place: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{place}{line}: {error.problem}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{place} is not YAML: {str(error).splitlines()[0]}.") from None


def read_yaml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > LARGEST_CONFIG:
        raise UserError(f"{path} is larger than {LARGEST_CONFIG:,} bytes, so it is no config file.")
    values = parse_yaml(decode_text(path.read_bytes()), path)
    if not isinstance(values, dict | None):
        raise UserError(f"{path} should hold `key: value` lines.")
    return values or {}


def load_settings(root: Path, overrides: Mapping[str, Any] | None = None, default_scale: str = "demo") -> Settings:
    overrides = overrides or {}
    values = read_yaml(root / "config.yaml")
    scale = str(overrides.get("scale") or values.get("scale") or default_scale)
    overlays = {path.stem: path for path in sorted((root / "scales").glob("*.yaml"))}
    scale = scale if scale in overlays else scale.lower()
    if scale != "paper":
        if scale not in overlays:
            raise unknown_name("scale", scale, [*overlays, "paper"])
        values = merged(values, read_yaml(overlays[scale]))
    return validated(Settings, merged(values, overrides) | {"scale": scale})

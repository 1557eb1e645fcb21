"""Reading the config as Snakemake would, for the subcommands that need it."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from atari_pb.config.active_settings import ActiveSettings, started_folder
from atari_pb.config.loading import load_settings, parse_yaml, read_yaml, workflow_here
from atari_pb.config.settings import Settings
from atari_pb.errors import UserError, exit_on_user_error
from atari_pb.specs.validation import leaves, merged


def key_values(pairs: Iterable[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise UserError(f"'{pair}' should be KEY=VALUE. Put targets before --config.")
        if "." in key:
            outer, _, inner = key.partition(".")
            raise UserError(f"Nested keys go in braces: write '{outer}={{{inner}: {text}}}'.")
        values = merged(values, {key: parse_yaml(text, key)})
    return values


def overrides_from(options: Namespace) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    for layer in (*map(read_yaml, options.configfile), key_values(options.config)):
        overrides = merged(overrides, layer)
    return overrides | ({"scale": options.scale} if options.scale else {})


def settings_from(options: Namespace, default_scale: str = "demo") -> Settings:
    return load_settings(workflow_here(), overrides_from(options), default_scale, files=options.configfile)


def started_settings(options: Namespace) -> tuple[Settings, list[str]]:
    """Return settings and warnings. If flags set only `paths` or `report.name`, use the stored study's settings."""
    settings = settings_from(options)
    if any(key.partition(".")[0] != "paths" and key != "report.name" for key in leaves(overrides_from(options))):
        return settings, []
    active = ActiveSettings(settings, started_folder(settings))
    if (started := active.stored()) is None:
        return settings, active.warnings()
    folders = {Path.cwd(), started.folder or Path.cwd()}
    if len(folders) > 1 and all((folder / "Snakefile").exists() for folder in folders):
        return settings, [f"{active.path} is of the study in {started.folder}, so this report follows the config here."]
    return started.settings.model_copy(update={"paths": settings.paths}), []


def check_snakemakes_flags() -> None:
    """Validate Snakemake's config flags. The profiles call this, because they are read before those flags.

    Snakemake itself reports syntax errors without a line number, and hangs or crashes on files that we reject.
    """
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--configfile", "--configfiles", nargs="*", type=Path, default=[])
    parser.add_argument("--config", "-C", nargs="*", default=[])
    parser.add_argument("--mode", default="default")
    options = parser.parse_known_args(sys.argv[1:])[0]
    if options.mode != "default":  # a cluster job, which takes the main process's settings
        return
    with exit_on_user_error():
        key_values(options.config)
        for path in options.configfile:
            read_yaml(path)
            try:
                path.read_text(encoding="utf-8")
            except UnicodeDecodeError:
                raise UserError(f"Snakemake reads --configfile only as UTF-8. Save {path} as that.") from None

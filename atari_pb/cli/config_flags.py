"""Reading the config as Snakemake would, for the subcommands that need it."""

from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from atari_pb.errors import UserError
from atari_pb.specs.validation import merged
from atari_pb.study.layers import load_settings, parse_yaml, read_yaml, workflow_here
from atari_pb.study.settings import Settings


def key_values(pairs: Iterable[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise UserError(f"'{pair}' should be KEY=VALUE. Put targets before --config.")
        values = merged(values, {key: parse_yaml(text, key)})
    return values


def overrides_from(options: Namespace) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    for layer in (*map(read_yaml, options.configfile), key_values(options.config)):
        overrides = merged(overrides, layer)
    return overrides | ({"scale": options.scale} if options.scale else {})


def settings_from(options: Namespace) -> Settings:
    return load_settings(workflow_here(), overrides_from(options))

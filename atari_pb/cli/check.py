"""`atari-pb check`: test a user-supplied objective, fine-tuning method or environment."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.catalogue.methods import BUILT_IN
from atari_pb.cli.check_environment import check_if_an_environment
from atari_pb.cli.config_flags import key_values, overrides_from, settings_from
from atari_pb.config.loading import load_settings, workflow_here
from atari_pb.config.methods import resolve_methods
from atari_pb.config.settings import Settings
from atari_pb.errors import UserError
from atari_pb.machine import peak_memory_bytes
from atari_pb.specs.validation import merged
from atari_pb.suites import DEFAULT_OBSERVATIONS
from atari_pb.user_code.hashing import split_reference
from atari_pb.user_code.references import Reference
from atari_pb.user_code.signatures import objective_signature
from atari_pb.wording import with_and


def _entry(subject: str, settings: Settings) -> dict[str, Any]:
    """Return the settings of the method with this name or objective file, or those of a new method."""
    if subject in settings.method_settings or subject.lower() in BUILT_IN:
        return {"like": subject if subject in settings.method_settings else subject.lower()}
    names = [
        name
        for name, entry in settings.method_settings.items()
        for key in ("objective", "finetuner")
        if (given := dict(entry).get(key)) and Path(given).resolve() == Path(subject).resolve()
    ]
    if names[1:]:
        raise UserError(f"{with_and(names)} have the objective {subject}. Name one of them in its place.")
    if names:
        return {"like": names[0]}
    return {"objective" if objective_signature(*split_reference(subject)).frozen is None else "finetuner": subject}


def _settings(options: Namespace) -> Settings:
    """Return settings whose only method is the one being checked. Sizes are small unless the flags set them."""
    given, entry = overrides_from(options), _entry(options.file, settings_from(options))
    if "scale" not in given:
        backbone = options.backbone or given.get("model", {}).get("backbone", "tiny_cnn")
        scale = "paper" if backbone in BACKBONES and backbone.startswith("resnet") else "test"  # sets the head sizes
        given = merged({"scale": scale, "model": {"backbone": backbone}}, given)
    own = {"model": {"backbone": options.backbone}} if options.backbone else {}
    entry = merged(own, key_values(options.set)) | entry
    only = {"methods": ["yours"], "baselines": [], "method_settings": {"yours": entry}}
    return load_settings(workflow_here(), merged(given, only), files=options.configfile)


def main(options: Namespace) -> None:
    check_if_an_environment(options)
    method = resolve_methods(settings := _settings(options))[0]
    if not (method.objective or method.finetuner):
        raise UserError(f"{options.file} has no objective to check. Try atc.")
    own = None if method.model.backbone in BACKBONES else Reference(method.model.backbone, method.model.arguments)
    spec = own and own.spec("model.arguments", as_backbone=True).model_copy(update={"seed": 0})
    own, spec = method.foreign or (own, spec)
    tried, file = method.encoder_spec(settings.augmentation), method.file
    if method.finetuner:
        tried, file = method.finetuner.as_objective(method, settings.augmentation), method.finetuner_file

    from atari_pb.models.importing import examined, imported, measured
    from atari_pb.training.contract import BATCH_SIZE, check_objective

    network = own.text if own else method.model.backbone
    print(f"{tried.objective.rpartition(':')[2]} on {network}, in batches of {BATCH_SIZE}, on the CPU")
    if start := imported(spec, own.weights, own.code) if own and spec else None:
        sizes = measured(start.network, DEFAULT_OBSERVATIONS, flop=False)
        shape = " x ".join(map(str, sizes["features"]))
        print(f"the backbone has {sizes['parameters']:,} weights, and a feature map of {shape}")
        for warning in (*examined(start.network, DEFAULT_OBSERVATIONS, True), *start.header.get("notes", ())):
            print(f"warning: {warning}")
    broken = 0
    for finding in check_objective(tried, file, start=start, code=method.network_code):
        broken += not finding.kept
        detail = f": {finding.detail}" if finding.detail else ""
        print(f"{'ok  ' if finding.kept else 'FAIL'}  {finding.promise}{detail}")
    peak = peak_memory_bytes()
    print(f"peak memory: {peak / 1e6:,.0f} MB, torch included")
    sys.exit(1 if broken else 0)

"""`atari-pb check`"""

import sys
from argparse import Namespace

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.catalogue.methods import BUILT_IN
from atari_pb.cli.check_environment import check_if_an_environment
from atari_pb.cli.config_flags import key_values
from atari_pb.config.loading import load_settings, shipped_workflow
from atari_pb.config.methods import resolve_methods
from atari_pb.errors import UserError
from atari_pb.machine import peak_memory_bytes
from atari_pb.suites import DEFAULT_OBSERVATIONS
from atari_pb.user_code.references import Reference


def main(options: Namespace) -> None:
    check_if_an_environment(options)
    subject = {"like": options.file.lower()} if options.file.lower() in BUILT_IN else {"objective": options.file}
    overrides = {
        # For the sizes of neck and heads.
        "scale": "paper" if options.backbone in BACKBONES and options.backbone.startswith("resnet") else "test",
        "methods": ["yours"],
        "baselines": [],
        "model": {"backbone": options.backbone},
        "method_settings": {"yours": {**key_values(options.set), **subject}},
    }
    settings = load_settings(shipped_workflow(), overrides)
    method = resolve_methods(settings)[0]
    if not method.objective:
        raise UserError(f"{options.file} has no objective to check. Try atc.")
    own = None if method.model.backbone in BACKBONES else Reference(method.model.backbone, method.model.arguments)
    spec = own and own.spec("model.arguments", as_backbone=True).model_copy(update={"seed": 0})

    from atari_pb.models.importing import examined, imported, measured
    from atari_pb.training.contract import BATCH_SIZE, check_objective

    print(f"{method.objective.rpartition(':')[2]} on {method.model.backbone}, in batches of {BATCH_SIZE}, on the CPU")
    if start := imported(spec, own.weights, own.code) if own and spec else None:
        sizes = measured(start.network, DEFAULT_OBSERVATIONS, flop=False)
        shape = " x ".join(map(str, sizes["features"]))
        print(f"the backbone has {sizes['parameters']:,} weights, and a feature map of {shape}")
        for warning in examined(start.network, DEFAULT_OBSERVATIONS, to_train=True):
            print(f"warning: {warning}")
    broken = 0
    for finding in check_objective(
        method.encoder_spec(settings.augmentation), method.file, start=start, code=method.network_code
    ):
        broken += not finding.kept
        print(
            f"{'ok  ' if finding.kept else 'FAIL'}  {finding.promise}"
            + (f": {finding.detail}" if finding.detail else "")
        )
    peak = peak_memory_bytes()
    print(f"peak memory: {peak / 1e6:,.0f} MB, torch included")
    sys.exit(1 if broken else 0)

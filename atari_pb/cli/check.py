"""`atari-pb check`"""

import resource
import sys
from argparse import Namespace

from atari_pb.cli.config_flags import key_values
from atari_pb.study.layers import load_settings, shipped_workflow
from atari_pb.study.methods import resolve_methods


def main(options: Namespace) -> None:
    overrides = {
        "scale": "paper" if options.backbone.startswith("resnet") else "test",  # for the sizes of neck and heads
        "methods": ["yours"],
        "baselines": [],
        "model": {"backbone": options.backbone},
        "method_settings": {"yours": {**key_values(options.set), "objective": options.file}},
    }
    settings = load_settings(shipped_workflow(), overrides)
    method = resolve_methods(settings)[0]

    from atari_pb.training.contract import BATCH_SIZE, check_objective

    print(f"{method.objective} on {method.model.backbone}, in batches of {BATCH_SIZE}, on the CPU")
    broken = 0
    for finding in check_objective(method.encoder_spec(settings.augmentation), method.file):
        broken += not finding.kept
        print(f"{'ok  ' if finding.kept else 'FAIL'}  {finding.promise}" + f": {finding.detail}" * bool(finding.detail))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"peak memory: {peak / 1e6:,.0f} MB, torch included")
    sys.exit(1 if broken else 0)

"""Turn a user's weights, function or timm model into an encoder file."""

import torch

from atari_pb.files import Header, sha256_of
from atari_pb.models.encoder_file import observations_of
from atari_pb.models.examination import examine
from atari_pb.models.fingerprint import save_network
from atari_pb.models.importing import imported, measured
from atari_pb.progress import log
from atari_pb.scripts.job import Invocation
from atari_pb.specs.jobs import ForeignSpec
from atari_pb.suites.atari.trial import trial_images
from atari_pb.user_code.watching import files_read


def main(job: Invocation) -> None:
    spec, weights, code = job.spec(ForeignSpec), job.extras.file, job.extras.code
    details: Header = {}
    if known := spec.content if spec.kind == "function" else spec.code:
        details["source"] = job.unchanged_source(known, code)
    if code and not weights:
        with files_read(code) as details["loaded"]:
            network, recipe = imported(spec, None, code)
    else:
        network, recipe = imported(spec, weights, code)
    if weights and sha256_of(weights) != spec.content:
        raise job.changed(weights)
    # Time goes with the FLOP, which are worth counting for a network that is trained, and for one as large as timm's.
    sizes = recipe.get("sizes") or measured(
        network, observations_of(recipe), spec.seed is not None or spec.kind == "timm"
    )
    channels, *sides = sizes["features"]
    log(f"{sizes['parameters']:,} weights give a feature map of {channels} x {sides[0]} x {sides[1]}")
    observations = observations_of(recipe)
    images = torch.from_numpy(trial_images(observations))
    details["warnings"] = examine(network, images, observations.stack, to_train=spec.seed is not None)
    if taken := getattr(network, "weights_taken", None):
        details["warnings"].append(taken)
    for warning in details["warnings"]:
        log(f"warning: {warning}")
    save_network(job.output, network, recipe | {"sizes": sizes}, settings=job.settings, **details)

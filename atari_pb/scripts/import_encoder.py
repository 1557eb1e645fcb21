"""Turn a user's weights, function or timm model into an encoder file."""

from atari_pb.files import Header, sha256_of
from atari_pb.models.behaviour import network_behaviour, save_network
from atari_pb.models.encoder_file import observations_of
from atari_pb.models.importing import examined, imported, measured
from atari_pb.progress import log
from atari_pb.scripts.job import Invocation
from atari_pb.specs.jobs import ForeignSpec


def main(job: Invocation) -> None:
    spec, weights, code = job.spec(ForeignSpec), job.extras.file, job.extras.code
    details: Header = {"source": code.read_text(errors="replace")} if code else {}
    network, recipe = imported(spec, weights, code)
    observations = observations_of(recipe)
    if weights and sha256_of(weights) != spec.content:
        raise job.changed(weights)
    if code:
        details["behaviour"] = job.check_behaviour(network_behaviour(network, observations, job.extras.trained), code)
        details["trained"] = job.extras.trained
    # Counting FLOP is slow, and only worthwhile for networks that are trained or are as large as timm's.
    sizes = recipe.get("sizes") or measured(network, observations, spec.seed is not None or spec.kind == "timm")
    channels, *sides = sizes["features"]
    log(f"{sizes['parameters']:,} weights give a feature map of {channels} x {sides[0]} x {sides[1]}")
    details["warnings"] = [*examined(network, observations, spec.seed is not None), *recipe.get("notes", ())]
    details |= {"all_tensors_checked": True} if spec.kind == "timm" else {}
    details |= {"apart": apart} if (apart := getattr(network, "apart", 0)) else {}
    for warning in details["warnings"]:
        log(f"warning: {warning}")
    save_network(job.output, network, recipe | {"sizes": sizes}, settings=job.settings, **details)

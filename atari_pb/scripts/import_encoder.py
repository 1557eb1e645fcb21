"""Turn a user's weights, function or timm model into an encoder file."""

from atari_pb.scripts.job import Invocation, run
from atari_pb.specs.jobs import ForeignSpec


def main(job: Invocation) -> None:
    from atari_pb.models.adapters import OwnNetwork, TimmNetwork
    from atari_pb.models.encoder_file import build_encoder, read_encoder, save_encoder
    from atari_pb.models.torch_seed import seed_torch

    spec, file = job.spec(ForeignSpec), job.file
    seed_torch("foreign encoder")
    backbone, source = f"{spec.kind}:{spec.name}", None
    if file is None:
        weights = TimmNetwork(spec.name, pretrained=True).state_dict()
    elif spec.kind == "function":
        weights, source = OwnNetwork(file, spec.name).state_dict(), job.unchanged_source(spec.content)
    else:
        weights, header = read_encoder(file)
        backbone = header["backbone"]
        build_encoder(file, weights, backbone, None)
    save_encoder(job.output, weights, backbone, settings=job.settings, source=source)


if __name__ == "__main__":
    run(main)

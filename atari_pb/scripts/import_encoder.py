"""Turn a user's weights, function or timm model into an encoder file."""

from atari_pb.errors import UserError
from atari_pb.files import sha256_of
from atari_pb.scripts.job import Invocation, run
from atari_pb.scripts.watching import files_read
from atari_pb.specs.jobs import ForeignSpec
from atari_pb.suites import DEFAULT_OBSERVATIONS


def main(job: Invocation) -> None:
    from atari_pb.models.adapters import TimmNetwork
    from atari_pb.models.encoder_file import new_network, observations_of, read_encoder, save_encoder, with_weights
    from atari_pb.models.fingerprint import fingerprint, seeded_network
    from atari_pb.models.torch_seed import seed_torch

    spec, file = job.spec(ForeignSpec), job.extras.file
    backbone, observations = f"{spec.kind}:{spec.name}", spec.observations or DEFAULT_OBSERVATIONS
    details: dict[str, object] = {}
    if file is None:
        seed_torch("foreign encoder")
        weights = TimmNetwork(spec.name, observations, pretrained=True).state_dict()
    elif spec.kind == "function":
        source = job.unchanged_source(spec.content)
        with files_read(file) as loaded:
            network = seeded_network(file, {"backbone": backbone, "observations": observations.model_dump()}, file)
        weights = network.state_dict()
        details = {"source": source, "loaded": loaded, "fingerprint": fingerprint(network, observations)}
    else:
        weights, header = read_encoder(file)
        if sha256_of(file) != spec.content:
            raise job.changed(file)
        if observations_of(header) != observations:
            raise UserError(f"{file} was made for observations of {observations_of(header)}, not of {observations}.")
        backbone = header["backbone"]
        with_weights(new_network(file, header, None), weights, file)
    save_encoder(job.output, weights, backbone, observations, settings=job.settings, **details)


if __name__ == "__main__":
    run(main)

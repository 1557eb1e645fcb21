"""`load_policy`"""

from pathlib import Path

from atari_pb.errors import UserError, os_errors_explained
from atari_pb.files import read_tensor_header
from atari_pb.models.encoder_file import Code, load_encoder
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.networks import NetworkPolicy
from atari_pb.scenarios.policy_file import read_policy
from atari_pb.scenarios.rainbow.agent_file import load_agent_policy
from atari_pb.scenarios.run_file import read_run
from atari_pb.specs.site import Compute
from atari_pb.study.imports import stored_encoder
from atari_pb.study.jobs import policy_path
from atari_pb.training.devices import Hardware


def load_policy(run: Path | str, code: Code | None = None) -> NetworkPolicy:
    """The policy of a run, or a trained agent's, on the CPU: a function from stacks of bytes to actions.

    `run` is its file, or the `file` column of `scores` where the results are in `results/`. `code` is as
    `load_encoder` takes it.
    """
    path = next((each for each in (Path(run), "results" / Path(run)) if each.is_file()), None)
    if path is None:
        raise UserError(f"There is no run at {run}.")
    path, hardware = path.absolute(), Hardware(Compute(device="cpu"))
    with os_errors_explained():
        if path.suffix == ".safetensors":
            return load_agent_policy(path, hardware, code=code)
        record = read_run(path)
        if len(path.parents) < 4 or path.parents[1].name not in SCENARIOS:
            raise UserError(f"{run} does not lie in runs/<scenario>/<game>/ of a results folder, so it has no policy.")
        if not policy_path(path).exists():
            raise UserError(f"{run} kept no policy. Delete it, and run it again with compute={{keep_policies: true}}.")
        spec = SCENARIOS[path.parents[1].name].spec.model_validate(record["settings"])
        encoder = stored_encoder(path.parents[3], spec.encoder)
        backbone = load_encoder(encoder, code)
        if read_tensor_header(encoder)["sha256"] != record["encoder"]["sha256"]:
            raise UserError(
                f"{encoder} was made again after {run}, with other weights. Delete the run, and run it again."
            )
        return read_policy(policy_path(path), spec, backbone, hardware)

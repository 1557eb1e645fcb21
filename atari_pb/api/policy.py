"""Loading the policy or the backbone of a finished run."""

from pathlib import Path
from typing import cast

from torch import nn

from atari_pb.errors import UserError, os_errors_explained
from atari_pb.files import read_tensor_header
from atari_pb.models.encoder_file import Code, load_encoder
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.controls import with_control
from atari_pb.scenarios.networks import NetworkPolicy
from atari_pb.scenarios.policy_file import read_policy
from atari_pb.scenarios.rainbow.agent_file import load_agent_policy
from atari_pb.scenarios.run_file import find_run, read_run
from atari_pb.specs.jobs import RunSpec
from atari_pb.specs.site import Compute
from atari_pb.study.imports import stored_encoder
from atari_pb.study.jobs import policy_path
from atari_pb.training.devices import Hardware
from atari_pb.user_code.environments import register_noted
from atari_pb.user_code.hashing import split_reference


def _spec_and_encoder(path: Path, code: Code | None) -> tuple[RunSpec, nn.Module]:
    record, whole = read_run(path), path.absolute()
    if len(whole.parents) < 4 or whole.parents[1].name not in SCENARIOS:
        raise UserError(f"{path} does not lie in runs/<scenario>/<game>/ of a results folder, so it has no policy.")
    spec = SCENARIOS[whole.parents[1].name].spec.model_validate(record["settings"])
    if spec.control == "blind":
        raise UserError(f"{path} is a run of the control blind, which has no network. Its policy: {record['policy']}.")
    register_noted(spec.emulator.game, record)
    encoder = stored_encoder(whole.parents[3], record["encoder"].get("imported_as", spec.encoder))
    backbone = load_encoder(encoder, code)
    if read_tensor_header(encoder)["sha256"] != record["encoder"]["sha256"]:
        raise UserError(f"{encoder} was made again after {path}, with other weights. Delete the run, and run it again.")
    return spec, with_control(spec, backbone)


def _kept_policy(path: Path, spec: RunSpec, encoder: nn.Module, finetuner: Code | None) -> NetworkPolicy:
    if spec.finetuner and finetuner is None:  # never run code just because a result file names it
        raise UserError(f"{path} was trained by {spec.finetuner.objective} in your own code. Pass code=FILE.")
    code = split_reference(str(finetuner))[0] if isinstance(finetuner, str | Path) else cast(type, finetuner)
    if not (kept := policy_path(path.absolute())).exists():
        raise UserError(f"{path} kept no policy. Delete it, and run it again with compute={{keep_policies: true}}.")
    return read_policy(kept, spec, encoder, Hardware(Compute(device="cpu")), code)


def load_backbone(path: Path, code: Code | None = None, finetuner: Code | None = None) -> nn.Module:
    """Load the backbone that a run was evaluated with. An unchanged backbone needs no saved policy."""
    spec, encoder = _spec_and_encoder(path, code)
    changed = spec.trains_backbone or spec.control == "centred"
    return _kept_policy(path, spec, encoder, finetuner or code).backbone if changed else encoder


def load_policy(run: Path | str, code: Code | None = None, finetuner: Code | None = None) -> NetworkPolicy:
    """Load the policy of a run or of a trained agent, on the CPU. Call it on a uint8 frame stack, or a batch of them.

    - `run`: the run's or agent's file, or a value of the `file` column of `scores` if the results are in `results/`.
      A run saves its policy only if `compute.keep_policies` is on, which is the default in `evaluate`.
    - `code`: the file, function or module that builds a user-supplied encoder, as in `load_encoder`.
    - `finetuner`: the file or class of the run's fine-tuning method, if it has one. The default is `code`.
    """
    path = find_run(run)
    with os_errors_explained():
        if path.suffix == ".safetensors":
            return load_agent_policy(path, Hardware(Compute(device="cpu")), code=code)
        return _kept_policy(path, *_spec_and_encoder(path, code), finetuner or code)

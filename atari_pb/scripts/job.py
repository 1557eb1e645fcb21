"""The command line that all scripts share, and the loading of their inputs."""

import argparse
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from atari_pb.errors import UserError
from atari_pb.files import Header, sha256_of
from atari_pb.scenarios.open_data import LogFile, LogSpec, ReplaySpec
from atari_pb.specs.datasets import DATASET_SLICE_SPECS
from atari_pb.specs.jobs import ENCODER_SPECS, SLICE_SPECS, Spec, check_name_fits
from atari_pb.specs.site import Extras, Site
from atari_pb.study.jobs import side_path
from atari_pb.user_code.behaviour import Behaviour
from atari_pb.user_code.environments import register
from atari_pb.user_code.hashing import code_hash
from atari_pb.user_code.signatures import is_stub

if TYPE_CHECKING:
    from atari_pb.data.slice_file import Slice
    from atari_pb.models.encoder_file import Encoder
    from atari_pb.scenarios.open_data.action_log import ActionLog
    from atari_pb.scenarios.open_data.starts import Starts
    from atari_pb.training.devices import Hardware
    from atari_pb.training.workspace import Workspace

SpecT = TypeVar("SpecT", bound=Spec)


@dataclass
class Invocation:
    """A complete description of a job. Jobs read no config file, so a command always gives the same result."""

    output: Path
    site: Site
    settings: Header
    inputs: dict[str, list[Path]]
    extras: Extras
    threads: int = 1
    device: str | None = None
    """The device that did the work. Scripts that set it have their cost recorded."""

    def spec(self, kind: type[SpecT]) -> SpecT:
        return kind.model_validate(self.settings)

    def side_path(self, folder: str) -> Path:
        return side_path(self.site, self.output, folder)

    def changed(self, file: object) -> UserError:
        """Return the error for an input that changed after planning, and so no longer matches the output's hash."""
        return UserError(f"{file} has changed since the workflow started. Start the workflow again.")

    def check_behaviour(self, now: Behaviour, file: Path | None, planned: Header | None = None) -> Header | None:
        """Raise if the code behaves differently than when the job was planned. Return the planned behaviour."""
        record = self.extras.behaviour
        if not (known := Behaviour(**planned) if planned else record and Behaviour.load(record)):
            return None
        if known.matches(now):
            return known.model_dump()
        if file and is_stub(file):
            raise UserError(
                "Your code gives other outputs in a job than in your process, probably because it reads a global "
                "that jobs do not get. Store that value on `self`."
            )
        raise self.changed(f"{file}, or something that it loads,")

    def unchanged_source(self, expected_hash: str, file: Path | None) -> str:
        assert file is not None
        if code_hash(file) != expected_hash:
            raise self.changed(f"{file}, or a module that it imports,")
        return file.read_text(errors="replace")

    def slices(self, role: str = "slices") -> list["Slice"]:
        from atari_pb.data.slice_file import open_slice

        slices = [open_slice(path) for path in self.inputs.get(role, ())]
        for piece in slices:
            check_name_fits(piece.path, piece.header.get("settings"), (*SLICE_SPECS, *DATASET_SLICE_SPECS, ReplaySpec))
        return slices

    def action_log(self, file: LogFile) -> "ActionLog":
        from atari_pb.scenarios.open_data.action_log import read_log

        path = file.path(self.site.data)
        if file.shipped not in (None, sha256_of(path)):
            raise self.changed(path)
        log = read_log(path)
        check_name_fits(path, log.settings, [LogSpec])
        return log

    def starts(self, role: str = "starts") -> "Starts | None":
        """Load the start states of the evaluation segments, or return None for whole episodes."""
        from atari_pb.scenarios.open_data.starts import Starts

        return next(map(Starts.load, self.inputs.get(role, ())), None)

    def encoder(self, role: str = "encoder") -> "Encoder":
        from atari_pb.models.behaviour import checked_network, network_behaviour
        from atari_pb.models.encoder_file import Encoder, observations_of, read_encoder

        (path,) = self.inputs[role]
        weights, header = read_encoder(path)
        check_name_fits(path, header.get("settings"), ENCODER_SPECS)
        network = checked_network(path, header, weights, self.extras.code)
        if header.get("trained"):
            now = network_behaviour(network, observations_of(header), trained=True)
            self.check_behaviour(now, self.extras.code, header["behaviour"])
        return Encoder(network, header)

    def workspace(self, hardware: "Hardware | None" = None) -> "Workspace":
        """Create the job's workspace, and configure the process for its hardware."""
        from atari_pb.training.workspace import Workspace

        workspace = Workspace(
            self.site.compute,
            cores=self.threads,
            roms=self.site.roms,
            state_file=self.side_path("resume") / "state.safetensors",
            tensorboard_folder=self.side_path("logs/tensorboard"),
            spill_folder=self.site.data / "resume",
            finetuner=self.extras.file,
        )
        workspace.hardware = hardware or workspace.hardware
        workspace.hardware.configure_process()
        if self.site.compute.compile is True:  # so that later jobs, on any node, find the compiled code
            os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(self.site.results.absolute() / "compiled"))
        self.device = workspace.hardware.describe()["device"]
        return workspace


def parse_job(words: Sequence[str]) -> tuple[Invocation, argparse.Namespace]:
    parser = argparse.ArgumentParser()
    parser.add_argument("script")
    parser.add_argument("output", type=Path)
    parser.add_argument("--job", type=json.loads, required=True, help="the settings, as JSON")
    parser.add_argument("--input", nargs="+", action="append", default=[], metavar=("ROLE", "PATH"))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--gpus", type=json.loads, help="this machine's GPUs to claim a slot on, as JSON")
    arguments = parser.parse_args(words)
    job = arguments.job
    inputs = {role: list(map(Path, paths)) for role, *paths in arguments.input}
    site = Site.model_validate(job["site"])
    register(site.environments)
    invocation = Invocation(arguments.output, site, job["spec"], inputs, Extras(**job["extras"]), arguments.threads)
    return invocation, arguments


def record_cost(job: Invocation, seconds: float) -> None:
    """Record the job's time in a separate file, so that the result's bytes depend only on its settings."""
    path = Path(f"{job.side_path('costs')}.jsonl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        print(json.dumps({"seconds": round(seconds, 1), "device": job.device, "threads": job.threads}), file=file)

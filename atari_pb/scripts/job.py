"""What every script shares: its command line, and reading its inputs."""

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
    """A job, whole: it reads no config file, so its command gives the same result whenever it is run."""

    output: Path
    site: Site
    settings: Header
    inputs: dict[str, list[Path]]
    extras: Extras
    threads: int = 1
    device: str | None = None
    """Where the work was done. Scripts that set it have their cost recorded."""

    def spec(self, kind: type[SpecT]) -> SpecT:
        return kind.model_validate(self.settings)

    def side_path(self, folder: str) -> Path:
        return side_path(self.site, self.output, folder)

    def changed(self, file: object) -> UserError:
        """A job may wait for days, and must not put the result of other code or weights under this name."""
        return UserError(f"{file} has changed since the workflow started. Start the workflow again.")

    def check_behaviour(self, now: Behaviour, file: Path | None, planned: Header | None = None) -> Header | None:
        """Refuse code that does not do what it did when the job was planned. Returns the record of that."""
        record = self.extras.behaviour
        if not (known := Behaviour(**planned) if planned else record and Behaviour.load(record)):
            return None
        if known.matches(now):
            return known.model_dump()
        if file and is_stub(file):
            raise UserError(
                "It gives other outputs in a job than in your process, so it uses something that was not sent with it, "
                "such as a global of a module that it imports late. Keep that in an attribute."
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
        """The states that its segments start from, if it plays segments."""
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
        """The job's workspace. Making it also sets what holds for the whole process."""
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
    parser.add_argument("--gpus", type=json.loads, help="this machine's GPUs to take a place on, as JSON")
    arguments = parser.parse_args(words)
    job = arguments.job
    inputs = {role: list(map(Path, paths)) for role, *paths in arguments.input}
    site = Site.model_validate(job["site"])
    register(site.environments)
    return Invocation(
        arguments.output, site, job["spec"], inputs, Extras(**job["extras"]), arguments.threads
    ), arguments


def record_cost(job: Invocation, seconds: float) -> None:
    """Note the job's time apart from the result, whose bytes then depend on its settings alone."""
    path = Path(f"{job.side_path('costs')}.jsonl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        print(json.dumps({"seconds": round(seconds, 1), "device": job.device, "threads": job.threads}), file=file)

"""The hardware and folders of a run. A run's result depends on its spec, and not on its workspace."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from atari_pb.files import Header
from atari_pb.specs.jobs import Spec
from atari_pb.specs.site import Compute
from atari_pb.training.devices import Hardware
from atari_pb.training.metrics import TensorBoardLog
from atari_pb.training.resume import Resume


@dataclass
class Workspace:
    """A run's hardware and folders. By default it keeps no state and no logs."""

    compute: Compute = field(default_factory=Compute)
    cores: int = 1
    """The cores for stepping environments."""
    roms: Path | None = None
    state_file: Path | None = None
    tensorboard_folder: Path | None = None
    spill_folder: Path | None = None
    """The folder for cached features that memory cannot hold."""
    finetuner: Path | type | None = None
    """The file or the class of the fine-tuning method that the run's spec names."""

    @cached_property
    def hardware(self) -> Hardware:
        return Hardware(self.compute)

    @cached_property
    def tensorboard(self) -> TensorBoardLog:
        return TensorBoardLog(self.tensorboard_folder)

    def resume(self, spec: Spec | None = None, inputs: Sequence[Header] = ()) -> Resume:
        """Create the run's `Resume`. To keep the saved memory format, call this before moving networks to a GPU."""
        return Resume(self.state_file, spec, inputs, self.compute.save_every_minutes, self.hardware)

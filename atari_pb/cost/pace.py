"""Convert counted work to seconds. `atari-pb plan` and cluster requests differ only in the `Pace` they use."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from atari_pb.cost.work import Work

UPDATE_SECONDS = 0.005
"""The overhead of each update or evaluation step: the head, the optimiser and kernel launches."""
OWN_SHARE = 0.2
"""The fraction of that overhead that each run in a group pays separately. The rest is paid once per group."""
EMULATOR_STEPS_A_SECOND, _CONSOLE_SECONDS = 1100, 0.1


class EmulatorSpeed(NamedTuple):
    step_seconds: float
    start_seconds: float
    cores: int

    def seconds(self, work: Work) -> float:
        alone = work.cost.env_steps * self.step_seconds + work.consoles * self.start_seconds
        return alone / min(self.cores, work.side_by_side * work.together)


@dataclass(frozen=True)
class Pace:
    """A machine's speed."""

    flop_a_second: Callable[[Work], float]
    emulator: EmulatorSpeed
    basis: Sequence[str] = ()
    """Lines that say where these figures come from."""
    start_seconds: float = 10.0
    """The start-up time of a job that runs a network."""
    factors: Mapping[str, float] = field(default_factory=dict)
    """The ratio of measured to predicted network time, by kind of work."""
    on_device: bool = True

    def network_seconds(self, work: Work) -> float:
        factor = self.factors.get(work.kind, 1)
        each = work.flop and (1 / work.flop_a_second if work.flop_a_second else factor / self.flop_a_second(work))
        updates = work.cost.updates * UPDATE_SECONDS * (OWN_SHARE + (1 - OWN_SHARE) / work.together)
        return work.flop * each + factor * updates

    def emulator_seconds(self, work: Work) -> float:
        """Return the emulators' time, minus the part that overlaps with the GPU's work."""
        hidden = self.network_seconds(work) if self.on_device and work.takes_turns else 0
        return max(0.0, self.emulator.seconds(work) - hidden)

    def seconds(self, job: Sequence[Work]) -> float:
        """Return a job's seconds. For a run in a group, return the run's share of the group's seconds."""
        start = next((self.start_seconds / work.together for work in job if work.kind), 1.0)
        return start + sum(self.network_seconds(work) + self.emulator_seconds(work) for work in job)


def assumed_pace(tflops: float, cores: int, basis: Sequence[str] = ()) -> Pace:
    """Return the pace of an unmeasured machine that sustains `tflops` TFLOP/s."""
    return Pace(lambda work: 1e12 * tflops, EmulatorSpeed(1 / EMULATOR_STEPS_A_SECOND, _CONSOLE_SECONDS, cores), basis)

"""The one formula from counted work to seconds. Plans and a cluster's requests differ only in their pace."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from atari_pb.cost.work import Work

UPDATE_SECONDS = 0.005
"""An allowance for each update, and each step of play: the head, the optimiser and launching kernels."""
EMULATOR_STEPS_A_SECOND, _CONSOLE_SECONDS = 1100, 0.1


class EmulatorSpeed(NamedTuple):
    step_seconds: float
    start_seconds: float
    cores: int

    def seconds(self, work: Work) -> float:
        stepping = work.cost.env_steps * self.step_seconds / min(self.cores, work.side_by_side)
        return stepping + work.consoles * self.start_seconds


@dataclass(frozen=True)
class Pace:
    """How fast a machine works."""

    flop_a_second: Callable[[Work], float]
    emulator: EmulatorSpeed
    basis: Sequence[str] = ()
    """Lines that say where these figures come from."""
    start_seconds: float = 10.0
    """The start of a job that runs a network."""
    factors: Mapping[str, float] = field(default_factory=dict)
    """How many times longer the networks were measured to take, by kind of work."""

    def network_seconds(self, work: Work) -> float:
        arithmetic = work.flop / self.flop_a_second(work) if work.flop else 0
        return self.factors.get(work.kind, 1) * (arithmetic + work.cost.updates * UPDATE_SECONDS)

    def seconds(self, job: Sequence[Work]) -> float:
        """A job's time. Networks and emulators add up, since they wait for each other."""
        start = self.start_seconds if any(work.kind for work in job) else 1.0
        return start + sum(self.network_seconds(work) + self.emulator.seconds(work) for work in job)


def assumed_pace(tflops: float, cores: int, basis: Sequence[str] = ()) -> Pace:
    """The pace of a machine that is not here, and keeps up this many TFLOP a second."""
    return Pace(lambda work: 1e12 * tflops, EmulatorSpeed(1 / EMULATOR_STEPS_A_SECOND, _CONSOLE_SECONDS, cores), basis)

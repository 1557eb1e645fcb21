"""Logging a learning agent's experience as slices (files of consecutive transitions)."""

from collections.abc import Sequence
from pathlib import Path

from atari_pb.data.slice_file import SliceWriter, Transitions, open_slice


def log_path(agent: Path, checkpoint: int) -> Path:
    return agent.with_suffix("") / f"checkpoint{checkpoint}.slice"


class Recorder:
    """A recorder of `rows` transitions from each step in `log_from`. Each log also sums its last episode's return."""

    def __init__(self, agent: Path, game: str, log_from: Sequence[int], rows: int, origin: dict[str, str]) -> None:
        self._agent, self._game, self._rows, self._origin = agent, game, rows, origin
        self._numbers = {step: number for number, step in enumerate(log_from)}
        self._open: dict[int, tuple[SliceWriter, float]] = {}

    def add(self, step: int, transition: Transitions, first_of_episode: bool) -> None:
        if step in self._numbers:
            writer = SliceWriter(self._game)
            writer.starts_episode, writer.origin = first_of_episode, self._origin
            self._open[self._numbers[step]] = (writer, 0.0)
        for number, (writer, beyond) in list(self._open.items()):
            if writer.rows < self._rows:
                writer.add(transition)
            else:
                beyond += float(transition.rewards[0])
                self._open[number] = (writer, beyond)
            if writer.rows == self._rows and (transition.terminals[0] or transition.truncations[0]):
                writer.tail_return = beyond
                writer.save(log_path(self._agent, number))
                del self._open[number]

    def save(self) -> dict[int, float]:
        """Write the unfinished logs, and return the state that `restore` needs."""
        for number, (writer, _) in self._open.items():
            writer.save(log_path(self._agent, number))
        return {number: beyond for number, (_, beyond) in self._open.items()}

    def restore(self, step: int, beyond: dict[str, float]) -> None:
        """Reopen the logs as they were at `step`. Drop any later transitions that a killed job wrote."""
        for first, number in self._numbers.items():
            if str(number) in beyond:
                writer = open_slice(log_path(self._agent, number)).first_rows(min(self._rows, step - first))
                writer.tail_return = None
                self._open[number] = (writer, beyond[str(number)])

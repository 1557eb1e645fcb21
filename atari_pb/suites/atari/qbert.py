"""Q*bert's lives and game over, counted alike on every processor."""

from typing import Any

from ale_py import ALEInterface

_SPARE_LIVES = 8
"""The byte of RAM that counts down from 2. It is -1 in the last life."""


class QbertConsole(ALEInterface):
    """A console that reads Q*bert's lives as a signed byte. ALE uses `char`, which is unsigned on Linux aarch64.

    On that platform, ALE misses the loss of the second-last life. It also misses a game over if FIRE restarts the game.
    """

    def __init__(self, frames: int) -> None:
        super().__init__()
        self._frames, self._lives, self._spare, self._over = frames, 4, 2, False

    def reset_game(self) -> None:
        super().reset_game()
        self._lives, self._spare, self._over = 4, self._read(), False

    def restoreState(self, state: Any) -> None:
        """Restore a state, but not the count of lives. Only the data checks call this, and they ignore lives."""
        super().restoreState(state)
        self._spare, self._over = self._read(), False

    def act(self, *action: Any) -> int:
        earned = 0
        for _ in range(self._frames):
            reward, before = super().act(*action), self._spare
            self._spare = self._read()
            self._lives -= self._spare == before - 1
            self._over |= (before, self._spare) == (-1, 2)
            earned += 0 if self._over else reward
        return earned

    def game_over(self, *, with_truncation: bool = True) -> bool:
        return self._over or super().game_over(with_truncation=with_truncation)

    def lives(self) -> int:
        return 0 if self.game_over() else self._lives

    def _read(self) -> int:
        return int(self.getRAM().view("int8")[_SPARE_LIVES])

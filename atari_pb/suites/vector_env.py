"""Stepping many environments together, on several cores."""

import math
import mmap
import multiprocessing
import pickle
import signal
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from atari_pb.errors import UserError
from atari_pb.forking import forked

_CLOSING_SECONDS = 10


class Outcome(NamedTuple):
    reward: float
    terminated: bool
    truncated: bool
    stack_cleared: bool
    return_ends: bool


class VectorEnv(AbstractContextManager["VectorEnv"]):
    """Environments that step together. `stacks` holds their observations. Results do not depend on `processes`.

    Emulators hold the GIL, so threads gain nothing. This process steps one share of the environments,
    and forked workers step the rest. Where forking is unsafe, there are no workers. If `failed` is given and an
    environment raises, `failed` receives its index and error, and the environment is left out of the results.
    """

    def __init__(
        self,
        envs: Sequence[gymnasium.Env[np.ndarray, Any]],
        processes: int = 1,
        failed: Callable[[int, Exception], None] | None = None,
    ) -> None:
        self.envs, self._failed = envs, failed
        shape = (len(envs), *(envs[0].observation_space.shape or ()))
        self.stacks = np.frombuffer(mmap.mmap(-1, math.prod(shape)), np.uint8).reshape(shape)
        self._pipes: list[Connection] = []
        self._workers = []
        for _ in range(min(processes, len(envs)) - 1 if sys.platform == "linux" else 0):
            ours, theirs = multiprocessing.Pipe()
            self._pipes.append(ours)
            self._workers.append(forked(partial(self._serve, theirs)))
            theirs.close()

    def __exit__(self, *error: object) -> None:
        for pipe in self._pipes:
            with suppress(OSError):
                pipe.send(None)
        deadline = time.monotonic() + _CLOSING_SECONDS
        for worker in self._workers:
            worker.join(max(0, deadline - time.monotonic()))
            worker.kill()
            worker.join()
        for env in self.envs:
            env.close()

    def reset(self, seeds: Mapping[int, int | None]) -> None:
        """Reset the environments whose indices are keys of `seeds`. A seed of None does not reseed."""
        self._dispatch("_reset", seeds)

    def step(self, actions: Mapping[int, Any]) -> dict[int, Outcome]:
        return {number: Outcome._make(fields) for number, fields in self._dispatch("_step", actions).items()}

    def close(self, numbers: Iterable[int]) -> None:
        """Close these environments, to free their engines."""
        self._dispatch("_close", dict.fromkeys(numbers))

    def _close(self, number: int, _: None) -> None:
        self.envs[number].close()

    def _reset(self, number: int, seed: int | None) -> None:
        self.stacks[number], _ = self.envs[number].reset(seed=seed)

    def _step(self, number: int, action: Any) -> tuple[float, bool, bool, bool, bool]:
        """Step one environment. The result is a plain tuple, which pickles several times faster than an `Outcome`."""
        self.stacks[number], reward, terminated, truncated, info = self.envs[number].step(action)
        return float(reward), terminated, truncated, info.get("stack_cleared", False), info.get("return_ends", False)

    def _do(self, method: str, arguments: Mapping[int, Any]) -> dict[int, Any]:
        results: dict[int, Any] = {}
        for number, argument in arguments.items():
            try:
                results[number] = getattr(self, method)(number, argument)
            except Exception as error:
                results[number] = error
        return results

    def _dispatch(self, method: str, arguments: Mapping[int, Any]) -> dict[int, Any]:
        shares: list[dict[int, Any]] = [{} for _ in range(1 + len(self._pipes))]
        for number, argument in arguments.items():
            shares[number % len(shares)][number] = argument
        busy = [(pipe, share) for pipe, share in zip(self._pipes, shares[1:], strict=True) if share]
        try:
            for pipe, share in busy:
                pipe.send_bytes(pickle.dumps((method, share)))
            results = self._do(method, shares[0])
            for pipe, _ in busy:
                results |= pipe.recv()
        except (EOFError, ConnectionError):
            raise UserError(
                "A process that steps environments has died, as when its engine crashes or memory runs out. "
                "The same command resumes from the last saved state."
            ) from None
        for number in [number for number in arguments if isinstance(results[number], Exception)]:
            if self._failed is None:
                raise results[number]
            self._failed(number, results.pop(number))
        return {number: results[number] for number in arguments if number in results}

    def _serve(self, pipe: Connection) -> None:
        # Ignore stop signals, so that the main process can finish its step and save. Its exit closes the pipe.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
        for inherited in self._pipes:
            inherited.close()
        used = set[int]()
        with suppress(EOFError, ConnectionError):
            while request := pipe.recv():
                used.update(request[1])
                pipe.send_bytes(pickle.dumps(self._do(*request)))
        self._do("_close", dict.fromkeys(used))  # an engine may have files to remove

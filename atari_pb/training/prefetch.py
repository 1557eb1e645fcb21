"""Reading the next batches while the device works on the current batch."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from atari_pb.training.devices import Hardware

T = TypeVar("T")


def prefetched(read: Callable[[int], T], steps: range, hardware: Hardware) -> Iterator[tuple[int, T]]:
    """Yield each step with `read(step)`. On the CPU there is no idle time to fill, so nothing is read ahead."""
    ahead = 0 if hardware.device.type == "cpu" else hardware.compute.prefetch
    if not ahead:
        yield from ((step, read(step)) for step in steps)
        return
    with ThreadPoolExecutor(ahead) as pool:
        waiting: deque[Future[T]] = deque(pool.submit(read, step) for step in steps[:ahead])
        for step in steps:
            if step + ahead in steps:
                waiting.append(pool.submit(read, step + ahead))
            yield step, waiting.popleft().result()

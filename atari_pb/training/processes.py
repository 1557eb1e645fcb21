"""The processes that share one pre-training job. Without torchrun there is a single process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed

from atari_pb.specs.site import Compute
from atari_pb.training.devices import Hardware


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    count: int = 1

    def share(self, batch_size: int, rank: int | None = None) -> range:
        """The indices in each batch that one process handles."""
        rank = self.rank if rank is None else rank
        return range(rank * batch_size // self.count, (rank + 1) * batch_size // self.count)

    def gather(self, rows: Tensor, batch_size: int) -> Tensor:
        """Gather the samples of all processes, in batch order."""
        if self.count == 1:
            return rows
        padded = rows.new_zeros(-(-batch_size // self.count), *rows.shape[1:])
        padded[: len(rows)] = rows
        parts = [torch.empty_like(padded) for _ in range(self.count)]
        distributed.all_gather(parts, padded)
        return torch.cat([part[: len(self.share(batch_size, rank))] for rank, part in enumerate(parts)])

    def mean(self, value: float, device: torch.device) -> float:
        if self.count == 1:
            return value
        total = torch.tensor(value, device=device)
        distributed.all_reduce(total)
        return total.item() / self.count


@contextmanager
def join_processes(compute: Compute) -> Iterator[tuple[Processes, Hardware]]:
    hardware = Hardware(compute, gpu=int(os.environ.get("LOCAL_RANK", 0)))
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Processes(), hardware
        return
    distributed.init_process_group("nccl" if hardware.device.type == "cuda" else "gloo")
    yield Processes(distributed.get_rank(), distributed.get_world_size()), hardware
    distributed.destroy_process_group()

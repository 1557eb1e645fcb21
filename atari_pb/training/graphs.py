"""Replaying many small kernels as one CUDA graph, for as long as the graph agrees with eager execution."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from atari_pb.progress import log
from atari_pb.training.devices import Hardware
from atari_pb.training.resume import copy_into

Tensors = Mapping[str, Tensor]
Recording = tuple[Callable[[], None], Tensor]
"""The function that launches a graph, and the tensor that receives its result."""

# cuDNN and scatter_add sum in no fixed order, so even two eager calls differ. Hence these tolerances.
_RESULT_TOLERANCE, _CHANGE_TOLERANCE = 1e-3, 0.05
_CHECK_EVERY = 1024


@contextmanager
def _forbid_sync() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch calls the mode a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def record_cuda_graph(work: Callable[[], Tensor]) -> Recording:
    """Record `work` as a CUDA graph. This runs `work` three times."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    try:
        with torch.cuda.stream(stream):
            work()  # warm up: cuDNN tunes, and libraries initialise
            with _forbid_sync():  # synchronising during capture would leave CUDA in an error state
                work()
            with torch.cuda.graph(graph, stream=stream):
                result = work()
    finally:
        torch.cuda.synchronize()
    return graph.replay, result


def is_checked(call: int) -> bool:
    """Whether to compare this call with eager execution: calls 1, 2, 3, 4, 8, 16 and so on, then at fixed intervals."""
    return call <= 3 or call.bit_count() == 1 or call % _CHECK_EVERY == 0


def _copies(tensors: Tensors) -> dict[str, Tensor]:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


@torch.no_grad()
def _differs(replayed: Tensor, eager: Tensor, before: Tensor | float, tolerance: float) -> Tensor:
    """Whether the results differ by more than rounding error plus `tolerance` times the change from `before`."""
    rounding = torch.finfo(eager.dtype).eps if eager.is_floating_point() else 0.0
    eager = eager.to(torch.promote_types(eager.dtype, torch.float32))  # a buffer may be a mask, of bools or infinities
    error, change = (torch.where(eager == other, 0, eager - 1.0 * other).norm() for other in (replayed, before))
    return ~(error <= tolerance * change + rounding * eager.nan_to_num(0, 0, 0).norm())


def graphed(
    what: str, work: Callable[[Tensors], Tensor], state: Callable[[], Tensors], hardware: Hardware
) -> "Graphed | None":
    """Wrap `work` in a CUDA graph, or return None if the device or the settings do not allow one."""
    if hardware.device.type != "cuda" or not hardware.compute.cuda_graphs:
        return None
    if not hardware.compute.fused_optimiser:  # the unfused optimiser counts its steps on the host
        log(f"{what} runs eagerly, since a CUDA graph needs compute.fused_optimiser")
        return None
    return Graphed(what, work, state)


class Graphed:
    """Runs `work` as a recorded graph, and falls back to eager execution if recording or a check fails.

    `work` takes inputs of fixed shapes, returns a tensor without gradient, and changes only the tensors of `state()`.
    A graph runs no Python, so it can go stale. Some calls run both versions from one state, and keep the eager result.
    """

    def __init__(
        self,
        what: str,
        work: Callable[[Tensors], Tensor],
        state: Callable[[], Tensors],
        record: Callable[[Callable[[], Tensor]], Recording] = record_cuda_graph,
    ) -> None:
        self._what, self._work, self._state, self._record = what, work, state, record
        self._inputs: Tensors = {}
        self._recording: Recording | None = None
        self._calls = 0
        self.fell_back = False

    def __call__(self, inputs: Tensors) -> Tensor:
        if self.fell_back:
            return self._work(inputs)
        self._calls += 1
        return self._checked(inputs) if is_checked(self._calls) else self._replay(inputs)

    def _replay(self, inputs: Tensors) -> Tensor:
        assert self._recording is not None
        launch, result = self._recording
        copy_into(self._inputs, inputs)
        launch()
        return result.clone()

    @contextmanager
    def _undone(self, before: Tensors, device: torch.device) -> Iterator[None]:
        try:
            with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
                yield
        finally:
            copy_into(self._state(), before)
            for tensor in self._state().values():
                tensor.grad = None

    def _checked(self, inputs: Tensors) -> Tensor:
        before, device = _copies(self._state()), next(iter(inputs.values())).device
        try:
            if self._recording is None:
                self._inputs = _copies(inputs)
                with self._undone(before, device):
                    self._recording = self._record(lambda: self._work(self._inputs))
            with self._undone(before, device):
                replayed, after = self._replay(inputs), _copies(self._state())
        except RuntimeError as error:
            self._fall_back(f"it cannot be recorded as a CUDA graph: {str(error).splitlines()[0]}")
            return self._work(inputs)
        result = self._work(inputs)
        differences = {"the result": _differs(replayed, result, 0.0, _RESULT_TOLERANCE)} | {
            name: _differs(after[name], tensor, before[name], _CHANGE_TOLERANCE).to(device)
            for name, tensor in self._state().items()
        }
        found = torch.stack(list(differences.values())).tolist()
        if any(found):
            name = list(differences)[found.index(True)]
            self._fall_back(f"its CUDA graph differs in {name} at call {self._calls:,}.{self._unchecked_calls_note()}")
        elif self._calls == 3:
            log(f"{self._what} runs as a CUDA graph, which agrees with the eager code")
        return result

    def _unchecked_calls_note(self) -> str:
        agreed = next(call for call in reversed(range(self._calls)) if is_checked(call))
        if agreed == self._calls - 1:
            return ""
        return (
            f" It last agreed at call {agreed:,}. To discard the calls since then, "
            "restart the run from scratch with compute.cuda_graphs: false."
        )

    def _fall_back(self, reason: str) -> None:
        log(f"warning: {self._what} runs eagerly from here on, since {reason}")
        self.fell_back, self._recording, self._inputs = True, None, {}

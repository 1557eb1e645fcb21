"""Running each kind of job on a device: whether it agrees with the CPU, how fast it goes, and whether it fits."""

import gc
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date

import torch
from torch import Tensor

from atari_pb.config.settings import Settings
from atari_pb.cost.disk import size
from atari_pb.cost.speeds import Speeds, Timing, settings_that_bear
from atari_pb.cost.timing import timed_emulator
from atari_pb.cost.trial_jobs import Kind, Running, TrialSizes
from atari_pb.errors import UserError
from atari_pb.machine import peak_memory_bytes
from atari_pb.specs.site import Compute
from atari_pb.training.devices import Hardware
from atari_pb.training.workspace import Workspace

# Rounding tips ReLUs, so gradients differ by far more than it.
_FP32_TOLERANCE, _HALF_TOLERANCE, _HALF_TOLERANCE_IN_BACKBONE = 0.05, 0.3, 0.7


def difference(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The largest relative error of any tensor. One that is next to zero is judged by the size of the others."""
    norms = torch.stack([each.norm() for each in expected])
    errors = torch.stack([(one.float() - other).norm() for one, other in zip(found, expected, strict=True)])
    return (errors / norms.clamp(min=1e-4 * norms.max().item())).max().item()


def _is_out_of_memory(error: Exception) -> bool:
    """Whether memory ran out. MPS, cuBLAS and cuDNN do not raise torch's own class."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error) or "ALLOC_FAILED" in str(error)


class DeviceCheck:
    def __init__(self, settings: Settings, compute: Compute) -> None:
        self._settings, self._compute, self.hardware = settings, compute, Hardware(compute)
        self._module = torch.get_device_module(self.hardware.device)
        self._counts_memory = hasattr(self._module, "max_memory_reserved")
        self.backbone = TrialSizes(settings, small=False).backbone_name
        self.timings: list[Timing] = []

    @contextmanager
    def _running(self, kind: Kind, compute: Compute, small: bool) -> Iterator[Running]:
        gc.collect()
        if self._counts_memory:
            self._module.empty_cache()
            self._module.reset_peak_memory_stats()
        workspace = Workspace(compute, cores=self._settings.jobs.threads)
        with (
            torch.backends.cudnn.flags(enabled=True, benchmark=not small, allow_tf32=compute.precision != "fp32"),
            kind.start(TrialSizes(self._settings, small), workspace) as running,
        ):
            yield running

    def _peak_bytes(self) -> int:
        """The peak of memory. Where the device keeps no count, it shares the host's memory."""
        if self._counts_memory:
            return self._module.max_memory_reserved()
        return peak_memory_bytes()

    def _result(self, kind: Kind, compute: Compute) -> list[Tensor]:
        with self._running(kind, compute, small=True) as running:
            for _ in range(kind.compared_steps):
                running.step()
            return running.result()

    def _agreement(self, kind: Kind) -> str:
        """Compare the device with the CPU in fp32, which is strict, and then in the precision that jobs use."""
        expected, said = self._result(kind, Compute(device="cpu", precision="fp32")), []
        for precision in dict.fromkeys(["fp32", self.hardware.precision]):
            half = _HALF_TOLERANCE_IN_BACKBONE if kind.trains_backbone else _HALF_TOLERANCE
            tolerance = _FP32_TOLERANCE if precision == "fp32" else half
            compute = self._compute
            if precision != self.hardware.precision:  # compiling takes long, so only the jobs' precision is compiled
                compute = compute.model_copy(update={"precision": precision, "compile": False})
            found = difference(self._result(kind, compute), expected)
            said.append(f"{found:.2%} in {precision} ({tolerance:.0%} allowed)")
            if not found <= tolerance:
                other = "another driver, build of torch or card" if precision == "fp32" else "compute.precision: fp32"
                cure = "compute.compile: false" if compute.compile is True else other
                raise UserError(f"differs from the CPU by {said[-1]}. Do not train like this: try {cure}.")
        return f"differs from the CPU by {' and '.join(said)}"

    def _seconds_per_step(self, running: Running, seconds: float) -> float:
        steps, started = 0, time.perf_counter()
        while not steps or time.perf_counter() - started < seconds:
            running.step()
            steps += 1
        self._module.synchronize()
        return (time.perf_counter() - started) / steps

    def _timing(self, kind: Kind, compute: Compute, seconds: float) -> Timing | None:
        """The timing of a full-size step, or None if memory runs out."""
        try:
            with self._running(kind, compute, small=False) as running:
                running.step()  # kernels are tuned and compiled here, however long that takes
                self._seconds_per_step(running, seconds / 4)
                each, peak = self._seconds_per_step(running, seconds * 3 / 4), self._peak_bytes()
                if not all(tensor.isfinite().all() for tensor in running.result()):
                    raise UserError("its numbers are not finite at full size. Try compute.precision: fp32.")
                return Timing(work=running.work, seconds=each, peak_bytes=peak)
        except RuntimeError as error:
            if _is_out_of_memory(error):
                return None
            raise

    def _cure_for_memory(self, kind: Kind) -> str:
        """Finds a micro-batch that fits by trying."""
        if kind.batch_setting:
            return f"Free the card of other processes, or lower {kind.batch_setting}, which changes the protocol."
        stacks = self._compute.micro_batch or 512
        while stacks := stacks // 2:
            if self._timing(kind, self._compute.model_copy(update={"micro_batch": stacks}), 0):
                return (
                    f"It fits with 'compute={{micro_batch: {stacks}}}' in --config, which leaves the gradient as it is."
                )
        return "No compute.micro_batch fits. Free the card of other processes, or choose a smaller model.backbone."

    def check(self, kind: Kind, seconds: float) -> tuple[str, str]:
        """`ok` or `FAIL`, and what was found. `seconds` go to timing it."""
        try:
            agreement = self._agreement(kind)
            if (timing := self._timing(kind, self._compute, seconds)) is None:
                return "FAIL", f"out of memory. {self._cure_for_memory(kind)}"
        except UserError as error:
            return "FAIL", str(error)
        except RuntimeError as error:
            if _is_out_of_memory(error):
                return "FAIL", "out of memory even with a few stacks. Free the card of other processes."
            return "FAIL", f"a kernel failed: {str(error).partition(chr(10))[0]} Check the card with nvidia-smi."
        self.timings.append(timing)
        rate = f" ({timing.work.flop / timing.seconds / 1e12:.3g} TFLOP/s)" if timing.work.flop else ""
        return "ok", f"{1000 * timing.seconds:,.1f} ms a step{rate}, {size(timing.peak_bytes)}; {agreement}"

    def crowding(self) -> str | None:
        """What to say if `jobs.per_gpu` jobs would not fit in memory together. Each was tried alone."""
        jobs, peak = self._settings.jobs.per_gpu, max(timing.peak_bytes for timing in self.timings)
        if self._counts_memory and jobs * peak > (total := self._module.mem_get_info()[1]):
            return (
                f"{jobs} jobs of {size(peak)} do not fit in {size(total)}. Lower jobs.per_gpu or compute.micro_batch."
            )
        return None

    def speeds(self) -> Speeds:
        return Speeds(
            device=self.hardware.describe()["device"],
            device_type=self.hardware.device.type,
            precision=self.hardware.precision,
            date=date.today().isoformat(),
            backbone=self.backbone,
            compute=settings_that_bear(self._compute),
            emulator=timed_emulator(self._settings.jobs.threads),
            timings=self.timings,
        )

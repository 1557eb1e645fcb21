"""`atari-pb doctor --gpu`: compare the backbone's outputs on GPU and CPU, and time short runs of real jobs."""

import gc
import io
import re
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import astuple, replace
from datetime import date
from functools import partial
from importlib import import_module
from operator import sub
from typing import Any, NamedTuple

import torch
from torch import Tensor

from atari_pb.catalogue.backbones import BACKBONES
from atari_pb.config.settings import Settings
from atari_pb.cost.disk import size
from atari_pb.cost.speeds import Speeds, Timing, speed_settings, speeds_path, write_speeds
from atari_pb.cost.timing import timed_emulator
from atari_pb.cost.work import PLAY, STORED_BC, UNFROZEN_BC, Work, work_in_group
from atari_pb.errors import UserError
from atari_pb.machine import peak_memory_bytes
from atari_pb.models.backbones import seeded_backbone
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.base import Cost
from atari_pb.scheduling.planner import Planner
from atari_pb.scripts.job import parse_job
from atari_pb.specs.site import Compute
from atari_pb.specs.validation import merged, overridden
from atari_pb.study.jobs import unfinished
from atari_pb.suites import DEFAULT_OBSERVATIONS
from atari_pb.suites.atari.trial import trial_images
from atari_pb.training.devices import Hardware

# The tolerances are wide because rounding errors flip ReLUs, which changes gradients far more than rounding does.
_FP32_TOLERANCE, _HALF_TOLERANCE = 0.05, 0.7
_LENGTHS = (1, 1, 4, 16, 64, 256, 1024)  # the first job tunes and compiles the kernels
_ONE_BRIEF_RUN = {
    "methods": ["trial"],
    "method_settings": {"trial": {"like": "random"}},
    "scenarios": ["offline_bc"],
    "seeds": [0],
    "baselines": [],
    "ablations": [],
    "mode_change": {"games": [], "methods": None},
    "games": {"pretrain": ["Boxing"], "finetune": ["Boxing"]},
    "data": {"origin": {"Boxing": "teacher"}},
    "pretrain": {"runs": [1], "checkpoints": [10], "seeds": [0], "held_out": None, "checks": 1, "dataset": None},
    "offline_bc": {"runs": [1], "epochs": 1, "cached_views": 0, "view_epochs": 1, "shared_views": False},
    "emulator": {"max_steps": 100},
    "play": {"episodes": 1, "segments": None},
    "jobs": {"gpus_per_pretraining": 1, "nodes_per_pretraining": 1},
}


class Kind(NamedTuple):
    label: str
    overrides: Callable[[Any, int], dict[str, Any]]
    """A function from the settings and a job length to config overrides."""
    batch_setting: str | None = None
    """The setting that controls this job's memory, if that is not `compute.micro_batch`."""


def _pretraining(settings: Any, length: int) -> dict[str, Any]:
    return {"method_settings": {"trial": {"like": "atc", "epochs": length, "stop_epoch": None}}}


def _play(settings: Any, length: int) -> dict[str, Any]:
    return {"emulator": {"max_steps": length}, "play": {"episodes": settings.play.episodes}, "offline_bc": {"rows": 8}}


def _cloning(settings: Any, length: int, views: int = 0, frozen: bool = True) -> dict[str, Any]:
    own = {"epochs": length, "cached_views": views}
    return {"offline_bc": own, "method_settings": {"trial": {"frozen": frozen}}}


def _rainbow(settings: Any, length: int) -> dict[str, Any]:
    starts = settings.online_rl.n_step + 8
    return {"scenarios": ["online_rl"], "online_rl": {"learning_starts": starts, "steps": starts + 8 * length}}


def _ppo(settings: Any, length: int) -> dict[str, Any]:
    own = {"steps": length * SCENARIOS["online_ppo"].settings_in(settings).iteration_steps}
    return {"scenarios": ["online_ppo"], "online_ppo": own, "method_settings": {"trial": {"frozen": False}}}


KINDS = {
    "pretrain": Kind("pre-training (ATC)", _pretraining),
    "offline_bc": Kind("offline BC, frozen", _cloning),
    STORED_BC: Kind("offline BC, stored views", partial(_cloning, views=1)),
    UNFROZEN_BC: Kind("offline BC, unfrozen", partial(_cloning, frozen=False)),
    "online_rl": Kind("Rainbow", _rainbow, "online_rl.batch_size"),
    "online_ppo": Kind("PPO", _ppo),
    PLAY: Kind("evaluation", _play, "play.episodes"),
}


def _features_and_gradients(name: str, compute: Compute) -> list[Tensor]:
    hardware, backbone = Hardware(compute), seeded_backbone(name, DEFAULT_OBSERVATIONS, 0)
    hardware.configure_process()
    hardware.choose_memory_format(backbone, DEFAULT_OBSERVATIONS, 4, learning=True)
    hardware.compile(hardware.to_device(backbone))
    with hardware.autocast():
        features = backbone(torch.from_numpy(trial_images(DEFAULT_OBSERVATIONS)[:4]).to(hardware.device)).float()
    # Divide by sqrt(n), because the gradients of a mean over all features would underflow in fp16.
    gradients = torch.autograd.grad(features.square().sum() / features.numel() ** 0.5, [*backbone.parameters()])
    return [each.detach().cpu() for each in (features, *gradients)]


def _agreement(name: str, compute: Compute) -> str:
    """Compare the device with the CPU in fp32, which is strict, and then in the precision that jobs use."""
    expected, said = _features_and_gradients(name, Compute(device="cpu", precision="fp32")), []
    norms = torch.stack([each.norm() for each in expected])
    for precision in dict.fromkeys(["fp32", used := Hardware(compute).precision]):
        tried = compute if precision == used else compute.model_copy(update={"precision": precision, "compile": False})
        errors = torch.stack([each.norm() for each in map(sub, _features_and_gradients(name, tried), expected)])
        found = (errors / norms.clamp(min=1e-4 * norms.max().item())).max().item()
        tolerance = _FP32_TOLERANCE if precision == "fp32" else _HALF_TOLERANCE
        said.append(f"{found:.2%} in {precision} ({tolerance:.0%} allowed)")
        if not found <= tolerance:
            hint = "another driver, build of torch or GPU" if precision == "fp32" else "compute.precision: fp32"
            hint = "compute.compile: false" if tried.compile is True else hint
            raise UserError(f"differs from the CPU by {said[-1]}. Do not train like this: try {hint}.")
    return f"differs from the CPU by {' and '.join(said)}"


class GpuTrial:
    """Run trial jobs in this process, with their files in `folder`."""

    def __init__(self, settings: Settings, folder: str) -> None:
        self._settings, self.hardware, self.timings = settings, Hardware(settings.compute), list[Timing]()
        self.backbone = settings.model.backbone if settings.model.backbone in BACKBONES else "resnet50"
        self._device = torch.get_device_module(self.hardware.device)
        self._counts_memory = hasattr(self._device, "max_memory_reserved")
        cloned = SCENARIOS["offline_bc"].settings_in(settings)
        own = {
            "pretrain": {"rows": 2 * settings.pretrain.batch_size + 8},
            "offline_bc": {"rows": 2 * cloned.batch_size},
        }
        own |= {"paths": {"results": folder, "data": None}, "model": {"backbone": self.backbone}}
        model = settings.model.model_copy(update={"arguments": {}})
        self._brief = overridden(
            settings.model_copy(update={"limits": {}, "model": model}), merged(_ONE_BRIEF_RUN, own), ""
        )

    def _run(self, name: str, length: int, **compute: int) -> tuple[Work, float] | None:
        """Run one job, and return its work of the kind `name` and its seconds, or None if it ran out of memory."""
        overrides = KINDS[name].overrides(self._settings, length) | {"compute": compute}
        planner = Planner(overridden(self._brief, overrides, ""), cluster=False)
        job = planner.study.runs[0].encoder if name == "pretrain" else planner.study.runs[0].job
        job.path.unlink(missing_ok=True)
        gc.collect()
        try:
            for each in [*reversed(unfinished(job.parents())), job]:
                invocation, arguments = parse_job(planner.arguments(each, self._settings.jobs.threads))
                started = time.perf_counter()
                with redirect_stderr(io.StringIO()):
                    import_module(f"atari_pb.scripts.{arguments.script}").main(invocation)
        except RuntimeError as error:  # MPS, cuBLAS and cuDNN do not raise torch.OutOfMemoryError
            if isinstance(error, torch.OutOfMemoryError) or re.search("out of memory|ALLOC_FAILED", str(error)):
                return None
            raise
        return next(work for work in work_in_group([job])[job] if work.kind == name), time.perf_counter() - started

    def _hint_for_memory(self, name: str) -> str:
        if setting := KINDS[name].batch_setting:
            return f"Free the GPU of other processes, or lower {setting}, which changes the protocol."
        stacks = self._settings.compute.micro_batch or 512
        while stacks := stacks // 2:
            if self._run(name, 1, micro_batch=stacks):
                return (
                    f"It fits with 'compute={{micro_batch: {stacks}}}' in --config, which leaves the gradient as it is."
                )
        return "No compute.micro_batch fits. Free the GPU of other processes, or choose a smaller model.backbone."

    def timed(self, name: str, seconds: float) -> str:
        """Time jobs of growing length. Subtracting the shortest from the longest removes the fixed overhead."""
        if self._counts_memory:
            self._device.empty_cache()
            self._device.reset_peak_memory_stats()
        jobs: list[tuple[Work, float]] = []
        for length in _LENGTHS:
            if not (found := self._run(name, length)):
                raise UserError(f"out of memory. {self._hint_for_memory(name)}")
            jobs.append(found)
            if len(jobs) > 2 and found[1] - jobs[1][1] > seconds / 3:
                break
        (short, at_least), (long, taken) = jobs[1], jobs[-1]
        work = replace(long, cost=Cost(*map(sub, astuple(long.cost), astuple(short.cost))), consoles=0)
        peak = self._device.max_memory_reserved() if self._counts_memory else peak_memory_bytes()
        self.timings.append(timing := Timing(work=work, seconds=max(taken - at_least, 1e-3), peak_bytes=peak))
        rate = f" ({work.flop / timing.seconds / 1e12:.3g} TFLOP/s)" if work.flop else ""
        return f"{1000 * timing.seconds / work.cost.updates:,.1f} ms a step{rate}, {size(peak)}"

    def crowding(self) -> str | None:
        """Return a warning if `jobs.per_gpu` jobs, each measured alone, would not fit in GPU memory together."""
        jobs, peak = self._settings.jobs.per_gpu, max(timing.peak_bytes for timing in self.timings)
        if self._counts_memory and jobs * peak > (total := self._device.mem_get_info()[1]):
            return (
                f"{jobs} jobs of {size(peak)} do not fit in {size(total)}. Lower jobs.per_gpu or compute.micro_batch."
            )
        return None


def _passes(label: str, check: Callable[[], str]) -> bool:
    try:
        state, text = "ok", check()
    except UserError as error:
        state, text = "FAIL", str(error).partition(" The settings were")[0]
    except RuntimeError as error:
        state, text = "FAIL", f"a kernel failed: {str(error).partition(chr(10))[0]} Check the GPU with nvidia-smi."
    print(f"{state:<5} {label + ':':<26}{text}", flush=True)
    return state == "ok"


def try_gpu(settings: Settings, seconds: float) -> bool:
    """Run the checks, and return whether all passed. The speeds are written only if they did."""
    (path := speeds_path(settings)).parent.mkdir(parents=True, exist_ok=True)  # fail early if the folder cannot be made
    with tempfile.TemporaryDirectory(prefix="atari-pb-") as folder:
        trial = GpuTrial(settings, folder)
        where = "on {device} in {precision}".format_map(described := trial.hardware.describe())
        print(f"Each kind of job {where}, with {trial.backbone} and the sizes of scale {settings.scale}:", flush=True)
        passed = [_passes("features and gradients", partial(_agreement, trial.backbone, settings.compute))]
        passed += [_passes(KINDS[name].label, partial(trial.timed, name, seconds / len(KINDS))) for name in KINDS]
    if not all(passed):
        print("No speeds were written. Fix what failed, and run this again.")
        return False
    if crowding := trial.crowding():
        print(f"note  {crowding}")
    speeds = Speeds(
        **described,
        device_type=trial.hardware.device.type,
        date=date.today().isoformat(),
        backbone=trial.backbone,
        compute=speed_settings(settings.compute),
        emulator=timed_emulator(settings.jobs.threads),
        timings=trial.timings,
    )
    write_speeds(path, speeds)
    print(f"Wrote {path}, which `atari-pb plan` now uses.")
    return True

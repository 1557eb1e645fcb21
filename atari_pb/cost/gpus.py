"""Estimate the speed of a GPU from its peak FLOP/s and an assumed efficiency."""

import math
import re

from atari_pb.config.settings import Settings
from atari_pb.cost.pace import EMULATOR_STEPS_A_SECOND, OWN_SHARE, UPDATE_SECONDS, Pace, assumed_pace
from atari_pb.cost.work import EPISODE_STEPS
from atari_pb.errors import UserError, unknown_name

# NVIDIA's peak TFLOP/s on tensor cores: 16-bit inputs, sums in fp32, and no sparsity. Without "PCIe", the V100 and
# the H100 are the SXM boards.
PEAK_TFLOPS = {
    "T4": 65,
    "V100": 125,
    "V100 PCIe": 112,
    "A10": 125,
    "A40": 150,
    "A100": 312,
    "A100 PCIe": 312,
    "L4": 121,
    "L40S": 362,
    "H100": 989,
    "H100 PCIe": 756,
    "H200": 989,
    "RTX 3090": 71,
    "RTX 4090": 165,
    "RTX 5090": 210,
    "RTX A6000": 155,
}
EFFICIENCY = 0.15


def _key(name: str) -> str:
    """Normalise a GPU's name, dropping the maker, memory size and socket that nvidia-smi adds."""
    return re.sub(r"nvidia|geforce|tesla|rtx|sxm\d?|hbm\de?|(16|24|32|40|48|80|141) ?gb|[\W_]", "", name.lower())


def gpu_named(name: str) -> str:
    for gpu in PEAK_TFLOPS:
        if _key(gpu) == _key(name):
            return gpu
    raise UserError(f"{unknown_name('GPU', name, PEAK_TFLOPS)} For any other, give its peak rate with --tflops.")


def _efficiency(text: str | None) -> float:
    try:
        share = EFFICIENCY if text is None else float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 1e-6 <= share <= 1:
        raise UserError(f"--efficiency is '{text}', and must be a share of the peak rate, such as 0.25 or 25%.")
    return share


def gpu_pace(settings: Settings, name: str | None, tflops: float | None, efficiency: str | None) -> Pace:
    """Return the assumed pace of a GPU. With `tflops`, any name is accepted."""
    if tflops is None:
        name = gpu_named(name or "")
        tflops = PEAK_TFLOPS[name]
    elif not 1e-6 <= tflops <= 1e6:
        raise UserError(f"--tflops is {tflops:g}, and must be a GPU's peak TFLOP/s, such as 312.")
    share, cores = _efficiency(efficiency), settings.jobs.threads
    basis = [
        f"Hours are an estimate for one job at a time on one {name or 'GPU'}, downloads aside. Nothing was measured.",
        f"It assumes {100 * share:g}% of a peak of {tflops:g} TFLOP/s in half precision "
        f"(--efficiency changes that), {1000 * UPDATE_SECONDS:g} ms more for each update "
        f"(grouped runs share {1 - OWN_SHARE:.0%} of that),",
        f"{EMULATOR_STEPS_A_SECOND:,} emulator steps a second on each of {cores} cores "
        f"(jobs.threads), and episodes of at most {EPISODE_STEPS:,} steps.",
    ]
    if settings.compute.precision.endswith("32"):
        basis.append("compute.precision is not half precision, so expect more hours than these.")
    return assumed_pace(tflops * share, cores, basis)

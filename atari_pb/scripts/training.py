"""What the scripts that train share. Importing this loads torch."""

from typing import Any

import torch
from torch import nn

from atari_pb.files import sha256_of
from atari_pb.models.encoder_file import build_encoder, read_encoder
from atari_pb.scripts.job import Invocation
from atari_pb.specs.jobs import RunSpec
from atari_pb.suites.atari.console import rom_path
from atari_pb.suites.atari.games import GAMES
from atari_pb.training.devices import Hardware
from atari_pb.training.metrics import Board
from atari_pb.training.resume import Resume

torch.set_flush_denormal(True)  # tiny probabilities otherwise slow a CPU down many times


def hardware_of(job: Invocation) -> Hardware:
    hardware = Hardware(job.site.compute)
    job.device = hardware.describe()["device"]
    return hardware


def resume_of(job: Invocation, input_hashes: list[str]) -> Resume:
    path = job.side_path("resume") / "state.safetensors"
    return Resume(path, {"spec": job.settings, "inputs": input_hashes}, job.site.compute.save_every_minutes)


def board_of(job: Invocation) -> Board:
    return Board(job.side_path("logs/tensorboard"))


def encoder_of(job: Invocation) -> tuple[nn.Module, dict[str, Any]]:
    path = job.inputs["encoder"][0]
    weights, header = read_encoder(path)
    return build_encoder(path, weights, header["backbone"], job.file), header


def run_details(job: Invocation, spec: RunSpec, encoder: dict[str, Any], hardware: Hardware) -> dict[str, Any]:
    return {
        "settings": job.settings,
        "encoder": {"sha256": encoder["sha256"], "layouts": encoder.get("layouts", {})},
        "rom_sha256": sha256_of(rom_path(GAMES[spec.emulator.game], job.site.roms)),
        **hardware.describe(),
    }

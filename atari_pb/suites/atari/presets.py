"""The named ways to run the emulator."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    sticky_probability: float
    bilinear_resize: bool = False
    noop_frames: tuple[int, int] = (0, 0)
    """Fewest and most no-op frames after a reset."""
    fire_on_reset: bool = False
    clear_stack_on_life_loss: bool = False
    games_without_noop: tuple[str, ...] = ()


PRESETS = {
    # How DQN Replay was made.
    "dopamine": Preset(sticky_probability=0.25),
    # How the Atari-PB paper evaluated its agents.
    "atari_pb": Preset(
        sticky_probability=0.0,
        bilinear_resize=True,
        noop_frames=(2, 31),
        clear_stack_on_life_loss=True,
        games_without_noop=("BasicMath", "Othello"),
    ),
    # How the ATC study was run.
    "atc": Preset(sticky_probability=0.25, noop_frames=(0, 30), fire_on_reset=True),
    # The Atari 100k protocol.
    "atari100k": Preset(sticky_probability=0.0, bilinear_resize=True, noop_frames=(1, 30)),
}

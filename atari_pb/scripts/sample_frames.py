"""Keep a few frames of a game's data, for the contact sheet."""

import numpy as np
from PIL import Image

from atari_pb.files import atomic_path
from atari_pb.scripts.job import Invocation

FRAMES = 6


def main(job: Invocation) -> None:
    slices = job.slices()
    each = FRAMES // len(slices)
    frames = [piece.frames[len(piece) * (2 * number + 1) // (2 * each)] for piece in slices for number in range(each)]
    # Pillow expects channels last.
    frames = [
        np.moveaxis(frame, 0, 2) if frame.shape[:-2] == (3,) else frame.reshape(-1, frame.shape[-1]) for frame in frames
    ]
    with atomic_path(job.output) as temporary:
        Image.fromarray(np.hstack(frames)).save(temporary, "png")

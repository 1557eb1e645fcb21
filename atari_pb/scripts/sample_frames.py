"""Keep a few frames of a game's data, for the contact sheet."""

import io

import numpy as np
from PIL import Image

from atari_pb.files import write_bytes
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
    image = io.BytesIO()
    Image.fromarray(np.hstack(frames)).save(image, "png")
    write_bytes(job.output, image.getvalue())

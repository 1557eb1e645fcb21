"""Resizing the console's screen to a frame, with the same result on every processor.

OpenCV's `INTER_AREA` rounds products and sums separately on x86, but fuses them on ARM. This module reproduces x86.
"""

import math
from functools import cache

import cv2
import numpy as np

from atari_pb.suites.atari.games import FRAME_SHAPE

cv2.setNumThreads(0)  # frames are too small to gain from threads, and each job has its own cores


@cache
def _taps(source: int, target: int) -> tuple[np.ndarray, np.ndarray]:
    """The source pixels under each target pixel, and their weights. Both are (tap, target), padded with zeros."""
    scale = 1 / (target / source)
    pixels, weights = np.zeros((2, math.ceil(scale) + 1, target))
    for index in range(target):
        start, stop = index * scale, min(index * scale + scale, source)
        overlaps = {each: min(each + 1, stop) - max(each, start) for each in range(int(start), math.ceil(stop))}
        for tap, pixel in enumerate(each for each, overlap in overlaps.items() if overlap > 1e-3):
            pixels[tap, index], weights[tap, index] = pixel, overlaps[pixel] / min(scale, source - start)
    used = weights.any(axis=1)
    return pixels[used].astype(np.intp), weights[used, :, None].astype(np.float32)


def _weighted_rows(rows: np.ndarray, pixels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    products = rows.take(pixels, axis=0)
    products *= weights
    total = products[0]
    for product in products[1:]:
        total += product
    return total


class Shrinker:
    """Resizes one grey screen after another by area. The next call overwrites the frame that it returns.

    Few lines of the screen change in a step, so only the changed lines are resized horizontally again.
    """

    def __init__(self) -> None:
        self._screen: np.ndarray = np.zeros((0, 0), np.uint8)
        self._frame = np.zeros(FRAME_SHAPE, np.uint8)

    def __call__(self, screen: np.ndarray) -> np.ndarray:
        (height, width), (rows, columns) = screen.shape, FRAME_SHAPE
        if screen.shape != self._screen.shape:
            self._screen, self._narrow = np.zeros(screen.shape, np.uint8), np.zeros((height, columns), np.float32)
            self._frame[:] = 0
        (changed,) = (np.ascontiguousarray(screen).view(np.uint64) != self._screen.view(np.uint64)).any(1).nonzero()
        if len(changed):
            self._screen[changed] = lines = screen.take(changed, axis=0)
            self._narrow[changed] = _weighted_rows(lines.T.astype(np.float32, order="C"), *_taps(width, columns)).T
            np.rint(_weighted_rows(self._narrow, *_taps(height, rows)), out=self._frame, casting="unsafe")
        return self._frame


def shrink(screen: np.ndarray) -> np.ndarray:
    """One grey screen as a frame, resized by area."""
    return Shrinker()(screen)


def shrink_with_opencv(screen: np.ndarray, bilinear: bool) -> np.ndarray:
    return cv2.resize(screen, FRAME_SHAPE, interpolation=cv2.INTER_LINEAR if bilinear else cv2.INTER_AREA)

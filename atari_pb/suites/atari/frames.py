"""Reading Atari frames from the shapes in which users store them."""

import numpy as np

from atari_pb.data.frames import FrameReader
from atari_pb.suites.atari.games import FRAME_SHAPE

_SCREEN_WIDTH, _SCREEN_HEIGHTS, _DEEPEST_STACK = 160, range(210, 251), 16


def _is_image(shape: tuple[int, ...]) -> bool:
    return shape == FRAME_SHAPE or (len(shape) == 2 and shape[0] in _SCREEN_HEIGHTS and shape[1] == _SCREEN_WIDTH)


class AtariFrames(FrameReader):
    def accepts(self) -> bool:
        shape = self.shape
        if len(shape) == 3:  # the first or last axis holds colour channels or stacked frames
            return any(
                _is_image(image) and depth <= _DEEPEST_STACK
                for image, depth in ((shape[1:], shape[0]), (shape[:2], shape[2]))
            )
        if len(shape) == 4:
            return shape[0] <= _DEEPEST_STACK and shape[3] == 3 and shape[2] == _SCREEN_WIDTH and _is_image(shape[1:3])
        return _is_image(shape)

    def wanted(self) -> str:
        return "an 84 x 84 grey frame, the console's 210 x 160 screen in RGB or grey, or a stack of either"

    def frames(self, observations: np.ndarray, ends: np.ndarray) -> np.ndarray:
        if len(self.shape) == 4:
            observations = self.newest(observations, ends)
        elif len(self.shape) == 3:
            observations = self._without_depth(observations, ends)
        if observations.shape[1:] == FRAME_SHAPE:
            return observations

        import cv2  # imported late, so that planning can check shapes without loading the emulator

        from atari_pb.suites.atari.resize import shrink

        grey = observations.ndim == 3
        return np.stack([shrink(each if grey else cv2.cvtColor(each, cv2.COLOR_RGB2GRAY)) for each in observations])

    def _without_depth(self, observations: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return the newest frame of each stack or, for RGB screens, each screen with its channels last."""
        if self.shape[1:] == (_SCREEN_WIDTH, 3):
            return observations
        planes = observations if _is_image(self.shape[1:]) else np.moveaxis(observations, -1, 1)
        if planes.shape[1] != 3 or planes.shape[2:] == FRAME_SHAPE:
            return self.newest(planes, ends)
        if self.are_stacks(planes, ends):
            raise self.mistake("has stacks of three screens, which would pass for colours. Save the newest alone.")
        return np.ascontiguousarray(np.moveaxis(planes, 1, -1))

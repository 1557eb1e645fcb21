"""Gymnasium environments as users write them, sound and faulty."""

import random
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Lamp(gymnasium.Env):
    """The left or the right half is lit, at 200 of 255. Choosing that side pays 1, for `length` steps."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, look="rgb", continuous=False, fault=None, at=3, length=10):
        self.look, self.continuous, self.fault, self.at, self.length = look, continuous, fault, at, length
        self.action_space = spaces.Box(10, 20, (1, 1)) if continuous else spaces.Discrete(2, start=5)
        self.side = self.steps = self.all_steps = 0
        seen, high = self.observe(), 255 if look == "floats255" else 1
        pictures = spaces.Box(0, 255, (20, 30, 3), np.uint8)
        if isinstance(seen, dict):
            self.observation_space = spaces.Dict(dict.fromkeys(seen, pictures))
        else:
            self.observation_space = pictures if seen.dtype == np.uint8 else spaces.Box(0, high, seen.shape)

    def picture(self):
        picture = np.zeros((20, 30, 3), np.uint8)
        picture[:, 15 * self.side : 15 * self.side + 15] = 200
        return picture

    def render(self):
        return self.picture() if self.render_mode == "rgb_array" and self.fault != "no picture" else None

    def observe(self):
        picture = self.picture()
        return {
            "rgb": picture,
            "grey": picture[..., 0],
            "channels first": picture.transpose(2, 0, 1),
            "floats": picture / 255,
            "floats255": picture.astype(float),
            "floats255, said to end at 1": picture.astype(float),
            "dict": {"speed": np.zeros(3), "view": picture},
            "two pictures": {"map": 255 - picture, "view": picture},
            "state": np.float32([self.side]),
        }[self.look]

    def light(self):
        self.side = random.SystemRandom().randrange(2) if self.fault == "unseeded" else int(self.np_random.integers(2))
        if self.fault == "global seed":
            self.side = np.random.randint(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.fault == "global seed":
            np.random.seed(seed)
        self.steps = 0
        self.light()
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float((action.item() > 15 if self.continuous else action - 5) == self.side)
        self.steps, self.all_steps = self.steps + 1, self.all_steps + 1
        self.light()
        seen = self.observe()
        if self.all_steps == self.at:
            if self.fault == "raises":
                raise KeyError("the bulb")
            time.sleep(600 * (self.fault == "hangs"))
            seen = seen[1:] if self.fault == "shrinks" else 255 * seen if self.fault == "brightens" else seen
            reward = np.nan if self.fault == "nan" else reward
        return seen, reward, self.steps == self.length, False, {}


def make(**arguments):
    return Lamp(**arguments)


def player(observation):
    """It reads the newest frame, as a recorded policy is given it."""
    return int(observation[-1, 40, -1] > 0)

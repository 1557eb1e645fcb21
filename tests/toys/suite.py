"""A suite unlike Atari: two colour frames of 32 x 48, unclipped rewards, and in one task continuous actions."""

import gymnasium
import numpy as np

from atari_pb.specs.task import Box, Discrete, Observations, TaskSpec
from atari_pb.suites.base import Suite

OBSERVATIONS = Observations(stack=2, channels=3, height=32, width=48, padding="repeat")


class Lamp(gymnasium.Env):
    """A lamp lights up on the left, in the middle or on the right. Pointing at it pays 2, for ten steps."""

    observation_space = gymnasium.spaces.Box(0, 255, OBSERVATIONS.shape, np.uint8)

    def __init__(self, continuous):
        self.continuous = continuous
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,)) if continuous else gymnasium.spaces.Discrete(3)

    def light(self):
        self.place = int(self.np_random.integers(3))
        frame = np.zeros(OBSERVATIONS.frame_shape, np.uint8)
        frame[self.place, 8:24, 16 * self.place : 16 * self.place + 16] = 255
        return frame

    def right_action(self):
        return np.float32([self.place - 1, 1 - self.place]) / 2 if self.continuous else self.place

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frame, self.steps = self.light(), 0
        return np.concatenate([self.frame, self.frame]), {}

    def step(self, action):
        reward = 2.0 * bool(np.abs(action - self.right_action()).max() < 0.25)
        before, self.frame, self.steps = self.frame, self.light(), self.steps + 1
        return np.concatenate([before, self.frame]), reward, self.steps == 10, False, {}


class Toys(Suite):
    tasks = {  # noqa: RUF012
        name: TaskSpec(name, OBSERVATIONS, actions, "none", "id", random_score=0, reference_score=20, has_teacher=True)
        for name, actions in (("Choose", Discrete(3, most=3)), ("Point", Box(2)))
    }

    def make_env(self, spec, roms=None):
        return Lamp(continuous=spec.game == "Point")

    def teach(self, env):
        return env.right_action()


SUITE = Toys()

"""One DMControl task as a Gymnasium environment. Call `choose_renderer` before importing this module."""

from typing import Any

import gymnasium
import mujoco
import numpy as np
from dm_control import suite
from dm_control.mujoco import Camera

from atari_pb.suites.control.tasks import OBSERVATIONS, ControlTask

_WHOLE_STATE = mujoco.mjtState.mjSTATE_INTEGRATION  # `physics.get_state` leaves out the solver's warm start


class ControlEnv(gymnasium.Env[np.ndarray, np.ndarray]):
    """Observations are the last three RGB frames of camera 0. A reward is the sum over the action's repeats."""

    def __init__(self, task: ControlTask, preset: str, max_steps: int) -> None:
        self._repeat, self._max_steps = task.repeat, max_steps
        self._env = suite.load(task.domain, task.goal)
        self.physics, self._random = self._env.physics, self._env.task.random
        self.observation_space = gymnasium.spaces.Box(0, 255, OBSERVATIONS.shape, np.uint8)
        self.action_space = gymnasium.spaces.Box(-1, 1, self._env.action_spec().shape, np.float32)
        self._flags = {"shadow": False, "reflection": False} if preset == "fast" else None
        if preset == "fast":
            self.physics.model.vis.quality.offsamples = 0
        sizes = self.physics.model.vis.global_
        sizes.offheight, sizes.offwidth = OBSERVATIONS.height, OBSERVATIONS.width
        self._camera: Camera | None = None

    def _frame(self) -> np.ndarray:
        # `physics.render` gives the same pixels, but builds a camera at each call.
        self._camera = self._camera or Camera(self.physics, OBSERVATIONS.height, OBSERVATIONS.width, camera_id=0)
        return self._camera.render(render_flag_overrides=self._flags).transpose(2, 0, 1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._random.seed(seed % 2**32)
        self._env.reset()
        self._stack, self._steps = np.tile(self._frame(), (OBSERVATIONS.stack, 1, 1)), 0
        return self._stack.copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self._repeat):
            outcome = self._env.step(action)
            total += outcome.reward
            if outcome.last():
                break
        self._stack = np.concatenate([self._stack[OBSERVATIONS.channels :], self._frame()])
        self._steps += 1
        # These tasks end only by their time limit.
        return self._stack.copy(), float(total), False, outcome.last() or self._steps >= self._max_steps, {}

    def state(self) -> dict[str, np.ndarray]:
        """Save the mid-episode state. After `restore`, frames and rewards continue bit for bit, across resets too."""
        model, data = self.physics.model.ptr, self.physics.data.ptr
        physics = np.empty(mujoco.mj_stateSize(model, _WHOLE_STATE))
        mujoco.mj_getState(model, data, physics, _WHOLE_STATE)
        _, key, position, has_spare, spare = self._random.get_state()
        return {
            "physics": physics,
            "random": np.array([*key, position, has_spare, spare], np.float64),
            "counts": np.array([self._steps, self._env._step_count]),
            "stack": self._stack.copy(),
        }

    def restore(self, state: dict[str, np.ndarray]) -> np.ndarray:
        self._env.reset()
        model, data = self.physics.model.ptr, self.physics.data.ptr
        mujoco.mj_setState(model, data, state["physics"], _WHOLE_STATE)
        self.physics.forward()
        mujoco.mj_setState(model, data, state["physics"], _WHOLE_STATE)  # `forward` overwrites the warm start
        *key, position, has_spare, spare = state["random"]
        self._random.set_state(("MT19937", np.array(key, np.uint32), int(position), int(has_spare), spare))
        self._steps, self._env._step_count = state["counts"].tolist()
        self._stack = state["stack"].copy()
        return self._stack.copy()

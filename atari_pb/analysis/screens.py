"""Pictures from an environment: a fixed scene, and a short film of an agent."""

import io

import numpy as np
from PIL import Image

from atari_pb.scenarios.run_file import first_episode_actions, read_run
from atari_pb.seeding import stream
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.study.arm import Run
from atari_pb.study.study import Study
from atari_pb.suites import TASKS, make_env
from atari_pb.suites.base import Env
from atari_pb.suites.recording import random_action

_STEPS_IN = 120
_STEPS, _EVERY, _MILLISECONDS = 450, 2, 70


def _screen(env: Env, game: str, stack: np.ndarray) -> np.ndarray:
    """In RGB: the environment's own picture, or else the newest frame."""
    if "rgb_array" in env.metadata.get("render_modes", ()):
        env.unwrapped.render_mode = "rgb_array"
        return np.asarray(env.render())
    frame = TASKS[game].observations.newest_frames(stack)
    return frame.reshape(-1, *frame.shape[-2:]).take(range(3), axis=0, mode="wrap").transpose(1, 2, 0)


def scene(game: str, study: Study) -> tuple[np.ndarray, np.ndarray]:
    """The stack and the screen after a fixed run of random actions."""
    env = make_env(EmulatorSpec(game=game, preset=study.settings.emulator.preset, max_steps=_STEPS_IN), study.site.roms)
    rng, ended, cut_off = stream("scene", game), False, False
    stack, _ = env.reset(seed=0)
    while not (ended or cut_off):
        stack, _, ended, cut_off, _ = env.step(random_action(env.action_space, rng))
    return stack, _screen(env, game, stack)


def clip(run: Run, study: Study) -> bytes:
    """A GIF of the start of the run's first episode, from the actions that it kept, at about twice an Atari's speed."""
    stored = read_run(run.job.path, run.job.spec)
    env = make_env(study.data.emulator(run.task), study.site.roms)
    env.reset(seed=stored["episodes"][0]["seed"])
    pictures = []
    for step, action in enumerate(first_episode_actions(stored)[:_STEPS]):
        stack, *_ = env.step(np.array(action, env.action_space.dtype) if isinstance(action, list) else action)
        if step % _EVERY == 0:
            pictures.append(Image.fromarray(_screen(env, run.task.game, stack)))
    film = io.BytesIO()
    pictures[0].save(film, "gif", save_all=True, append_images=pictures[1:], duration=_MILLISECONDS, loop=0)
    return film.getvalue()

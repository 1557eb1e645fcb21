"""Images from an environment: a fixed scene, and a short clip of an agent."""

import io
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from atari_pb.files import Header
from atari_pb.scenarios.open_data.starts import first_start
from atari_pb.scenarios.run_file import first_episode_actions, read_run
from atari_pb.seeding import stream
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.study.arm import Run
from atari_pb.study.study import Study
from atari_pb.suites import TASKS, make_env, suite_of
from atari_pb.suites.base import Env
from atari_pb.suites.recording import random_action

_STEPS_IN = 120
_STEPS, _EVERY, _MILLISECONDS = 450, 2, 70


def _screen(env: Env, game: str, stack: np.ndarray) -> np.ndarray:
    """Return the screen in RGB: the environment's rendering, or else the newest frame."""
    if "rgb_array" in env.metadata.get("render_modes", ()):
        env.unwrapped.render_mode = "rgb_array"
        return np.asarray(env.render())
    frame = TASKS[game].observations.newest_frames(stack)
    return frame.reshape(-1, *frame.shape[-2:]).take(range(3), axis=0, mode="wrap").transpose(1, 2, 0)


def scene(game: str, study: Study, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return the frame stack and the screen after a fixed sequence of random actions."""
    env = make_env(EmulatorSpec(game=game, preset=study.settings.emulator.preset, max_steps=_STEPS_IN), study.site.roms)
    rng, terminated, truncated = stream("scene", game), False, False
    stack, _ = env.reset(seed=seed)
    while not (terminated or truncated):
        stack, _, terminated, truncated, _ = env.step(random_action(env.action_space, rng))
    with closing(env):
        return stack, _screen(env, game, stack)


class Moment(NamedTuple):
    step: int
    score: float
    stack: np.ndarray
    screen: np.ndarray


def first_episode(run: Header, roms: Path | None) -> Iterator[Moment]:
    """Replay a run's first episode from its stored seed or start state and its stored actions."""
    emulator = EmulatorSpec.model_validate(run["settings"]["emulator"])
    suite, score = suite_of(emulator.game), 0.0
    if segments := run["settings"].get("play", {}).get("segments"):
        env = suite.make_segment_env(emulator, first_start(run["first_start"], roms), segments["steps"], roms)
    else:
        env = suite.make_scoring_env(emulator, roms)
    env.reset(seed=run["episodes"][0]["seed"])
    for step, action in enumerate(first_episode_actions(run), 1):
        stack, reward, *_ = env.step(np.array(action, env.action_space.dtype) if isinstance(action, list) else action)
        score += float(reward)
        yield Moment(step, score, stack, _screen(env, emulator.game, stack))
    env.close()


def clip(run: Run, study: Study) -> bytes:
    """Return a GIF of the start of the run's first episode, at about twice Atari's real-time speed."""
    moments = first_episode(read_run(run.job.path, run.job.spec), study.site.roms)
    first, *others = (Image.fromarray(moment.screen) for moment in islice(moments, 0, _STEPS, _EVERY))
    film = io.BytesIO()
    first.save(film, "gif", save_all=True, append_images=others, duration=_MILLISECONDS, loop=0)
    return film.getvalue()

"""A short film of an agent, from the actions that its run kept."""

import io
from pathlib import Path

from PIL import Image

from atari_pb.scenarios.run_file import first_episode_actions, read_run
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.suites.atari.environment import AtariEnv

_STEPS, _EVERY, _MILLISECONDS = 450, 2, 70


def clip(run_path: Path, roms: Path | None = None) -> bytes:
    """A GIF of the start of the run's first episode, at about twice the game's speed."""
    run = read_run(run_path)
    env = AtariEnv.from_spec(EmulatorSpec.model_validate(run["settings"]["emulator"]), roms)
    env.reset(seed=run["episodes"][0]["seed"])
    pictures = []
    for step, action in enumerate(first_episode_actions(run)[:_STEPS]):
        env.step(action)
        if step % _EVERY == 0:
            pictures.append(Image.fromarray(env.ale.getScreenRGB()))
    film = io.BytesIO()
    pictures[0].save(film, "gif", save_all=True, append_images=pictures[1:], duration=_MILLISECONDS, loop=0)
    return film.getvalue()

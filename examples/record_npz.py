"""Record random play as npz files, with plain Gymnasium. docs/datasets.md shows how to pre-train on them.

python examples/record_npz.py data/mine Breakout Pong --steps 5000
"""

import argparse
from pathlib import Path

import ale_py
import gymnasium
import numpy as np


def record(folder: Path, game: str, steps: int, seed: int = 0) -> None:
    """One file an episode, in `folder/game/`. The last is cut off once there are `steps` steps in all."""
    gymnasium.register_envs(ale_py)
    console = gymnasium.make(f"ALE/{game}-v5", frameskip=1)  # the wrapper skips frames, and shrinks them to 84 x 84
    env = gymnasium.wrappers.AtariPreprocessing(console, noop_max=0)
    env.action_space.seed(seed)
    (folder / game).mkdir(parents=True, exist_ok=True)
    episode = 0
    while steps:
        observation, _ = env.reset(seed=None if episode else seed)
        observations, rows, over = [observation], [], False
        while not over:
            action = env.action_space.sample()  # your policy goes here
            observation, reward, terminated, truncated, _ = env.step(action)
            steps -= 1
            over = terminated or truncated or not steps
            observations.append(observation)
            rows.append((action, reward, terminated, over and not terminated))
        actions, rewards, terminals, truncations = zip(*rows, strict=True)
        np.savez_compressed(
            folder / game / f"episode{episode}.npz",
            observations=observations,
            actions=actions,
            rewards=rewards,
            terminals=terminals,
            truncations=truncations,
        )
        print(f"{game}, episode {episode}: {len(rows):,} steps, score {sum(rewards):g}")
        episode += 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Record random play as npz files.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("games", nargs="+")
    parser.add_argument("--steps", type=int, default=5000, help="of each game")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    for name in options.games:
        record(options.folder, name, options.steps, options.seed)

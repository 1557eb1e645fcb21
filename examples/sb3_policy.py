"""A Stable-Baselines3 agent as the recorder of a data set. It needs this package's `sb3` extra.

python examples/sb3_policy.py Breakout --steps 1000000
snakemake --config 'datasets={ppo: {policy: "examples/sb3_policy.py:policy"}}' 'pretrain={dataset: ppo}' \
    'games={pretrain: [Breakout]}'
"""

import argparse
from pathlib import Path

from stable_baselines3 import PPO

from atari_pb import AtariEnv, UserError


def new_agent(game: str) -> PPO:
    return PPO("CnnPolicy", AtariEnv(game), n_steps=128, n_epochs=4, device="auto")


def policy(game: str, folder: str = "agents") -> PPO:
    """The workflow calls this, and then the agent's `predict` at each step."""
    file = Path(folder) / f"{game}.zip"
    if not file.is_file():
        raise UserError(f"There is no agent at {file}. Train one with: python {__file__} {game}")
    agent = new_agent(game)
    agent.set_parameters(str(file))  # the weights alone: PPO.load would unpickle the rest of the file
    return agent


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a PPO agent, and save it as FOLDER/GAME.zip.")
    parser.add_argument("game")
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path, default=Path("agents"))
    options = parser.parse_args()
    learner = new_agent(options.game)
    learner.verbose = 1
    options.folder.mkdir(parents=True, exist_ok=True)
    learner.learn(options.steps).save(options.folder / f"{AtariEnv(options.game).game.name}.zip")

"""Evaluation of 100 episodes whose lengths vary, and the speed of 16 MsPacman emulators.

The episodes are Breakout under random actions, with the Nature CNN run at every step and loading the ROMs included.
ALE holds Python's lock, so on two cores each process has a fixed share of the emulators, and waits for the other.
"""

from collections.abc import Iterator

import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv
from torch import nn

from atari_pb import AtariEnv
from atari_pb.models.backbones import seeded_backbone
from atari_pb.scenarios.evaluator import Evaluator, Policy, episode_seeds
from atari_pb.seeding import stream
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.specs.protocol import Play
from atari_pb.suites.atari.games import OBSERVATIONS
from atari_pb.suites.vector_env import VectorEnv
from benchmarks.measuring import cores, side_by_side
from benchmarks.table import Row

BREAKOUT = EmulatorSpec(game="Breakout", preset="dopamine", max_steps=27_000)
RANDOMLY = Play(episodes=100, epsilon=1.0)
EMULATORS, STEPS = 16, 100


def until_the_last_ends(policy: Policy) -> list[float]:
    """The same episodes, but a finished emulator starts again and is stepped and encoded with the rest."""
    seeds = episode_seeds(BREAKOUT, 0, RANDOMLY.episodes)
    envs, rngs = [AtariEnv.from_spec(BREAKOUT) for _ in seeds], [stream("epsilon", seed) for seed in seeds]
    stacks = np.stack([env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=True)])
    scores, running = [0.0] * len(envs), set(range(len(envs)))
    while running:
        for number, action in enumerate(np.asarray(policy(stacks, np.arange(len(envs)), None, None))):
            if rngs[number].random() < RANDOMLY.epsilon:
                action = int(rngs[number].integers(len(envs[number].actions)))
            stacks[number], reward, ended, _, _ = envs[number].step(action)
            scores[number] += reward * (number in running)
            if ended:
                running.discard(number)
                stacks[number], _ = envs[number].reset()
    return scores


def episodes_row() -> Row:
    network = nn.Sequential(seeded_backbone("nature_cnn", OBSERVATIONS, 0), nn.Flatten(), nn.Linear(3136, 4))
    scores = []

    @torch.no_grad()
    def policy(stacks: np.ndarray, *_: object) -> np.ndarray:
        return network(torch.from_numpy(stacks) / 255).argmax(1).numpy()

    with cores(1):
        ours, theirs = side_by_side(
            lambda: scores.append([episode.score for episode in Evaluator(BREAKOUT, RANDOMLY, 0).play(policy)]),
            lambda: scores.append(until_the_last_ends(policy)),
            rounds=1,
            warm_up=False,
        )
    assert scores[0] == scores[1]
    return Row("evaluating 100 episodes", f"{ours:.0f} s", f"{theirs:.0f} s", theirs / ours)


def emulator_row(count: int) -> Row:
    actions = np.random.default_rng(0).integers(9, size=(STEPS, EMULATORS))
    with cores(count), VectorEnv([AtariEnv("MsPacman") for _ in range(EMULATORS)], count) as vector_env:
        vector = AtariVectorEnv("ms_pacman", EMULATORS, num_threads=count, repeat_action_probability=0.25, noop_max=0)
        vector.reset(seed=0)
        vector_env.reset({number: number for number in range(EMULATORS)})

        def step_fleet() -> None:
            for row in actions.tolist():
                outcomes = vector_env.step(dict(enumerate(row)))
                vector_env.reset({number: None for number, outcome in outcomes.items() if outcome.terminated})

        ours, theirs = side_by_side(step_fleet, lambda: [vector.step(row) for row in actions], rounds=9)
        vector.close()
    rates = [f"{actions.size / taken:,.0f} steps/s" for taken in (ours, theirs)]
    return Row(f"emulator, {('one core', 'two cores')[count - 1]}", rates[0], rates[1], theirs / ours)


def measure() -> Iterator[Row]:
    yield episodes_row()
    yield from map(emulator_row, (1, 2))

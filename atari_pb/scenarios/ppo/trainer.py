"""PPO's training loop. An iteration is a rollout, the policy's updates, and then any ATC updates."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from atari_pb.data.augmentation import to_device
from atari_pb.files import Header
from atari_pb.progress import Progress
from atari_pb.scenarios.loop import Trainer
from atari_pb.scenarios.networks import Head
from atari_pb.scenarios.ppo import PPOSpec
from atari_pb.scenarios.ppo.agent import PPOAgent, Rollout, advantages
from atari_pb.scenarios.ppo.online_atc import OnlineATC
from atari_pb.scenarios.ppo.recurrent import Memory
from atari_pb.scenarios.ppo.training_envs import TrainingEnvs
from atari_pb.seeding import derive_seed, stream
from atari_pb.suites import make_env, restores, suite_of
from atari_pb.suites.vector_env import VectorEnv
from atari_pb.training.metrics import Metrics
from atari_pb.training.resume import State, copy_into
from atari_pb.training.workspace import Workspace

_CURVE_POINTS = 100


def warm_up(agent: PPOAgent, envs: TrainingEnvs, step: int, atc: OnlineATC) -> list[float]:
    """Take random actions for one iteration, and return the scores of the episodes that finished."""
    rng, scores = stream("actions", agent.seed, step), []
    for _ in range(agent.settings.rollout):
        atc.observations.add(envs.stacks, envs.ages)
        outcome = envs.step(rng.integers(agent.actions.start, agent.actions.stop, len(envs.stacks)))
        atc.observations.reward(agent.task.learnt_rewards(outcome.rewards))
        scores += outcome.scores
    return scores


def roll_out(
    agent: PPOAgent, envs: TrainingEnvs, step: int, atc: OnlineATC | None = None
) -> tuple[Rollout, list[float]]:
    """Collect a rollout and its finished episodes' scores. A truncated episode bootstraps from its last value."""
    settings, rng = agent.settings, stream("actions", agent.seed, step)
    inputs, rows, scores, memories = [], [], [], []
    for _ in range(settings.rollout):
        if atc is not None:
            atc.observations.add(envs.stacks, envs.ages)
        memories += [agent.memory] if agent.memory else []
        seen, choices, log_probs, values = agent.act(envs.stacks, rng)
        outcome = envs.step(choices + agent.actions.start)
        rewards = agent.task.learnt_rewards(outcome.rewards)
        if atc is not None:
            atc.observations.reward(rewards)
        rewards = settings.reward_scale * (rewards if settings.clip_rewards else outcome.rewards)
        agent.memory = agent.memory and agent.memory.after(choices, rewards)
        if outcome.last_stacks:
            truncated = np.array(list(outcome.last_stacks))
            rewards[truncated] += settings.gamma * agent.values(np.stack(list(outcome.last_stacks.values())), truncated)
        agent.memory = agent.memory and agent.memory.without(outcome.over)
        inputs.append(seen)
        return_ends = outcome.over | (settings.episodic_life & outcome.return_ends)
        rows.append((choices, log_probs, values, rewards, return_ends))
        scores += outcome.scores
    choices, log_probs, values, rewards, over = map(np.stack, zip(*rows, strict=True))
    with_last = np.vstack([values, agent.values(envs.stacks)])
    estimates = advantages(rewards, with_last, over, settings.gamma, settings.gae_lambda)
    returns = estimates + values
    if settings.normalise_advantages:
        estimates = (estimates - estimates.mean()) / (estimates.std() + 1e-8)
    fields = (to_device(each.ravel(), agent.hardware.device) for each in (choices, log_probs, estimates, returns))
    return Rollout(torch.cat(inputs), *fields, memory=Memory.joined(memories) if memories else None), scores


class PPOTrainer(Trainer):
    """PPO's trainer. Each point of its curve is the mean score of the episodes finished since the previous point."""

    make_env, agent_class = staticmethod(make_env), PPOAgent

    def __init__(self, spec: PPOSpec, backbone: nn.Module, workspace: Workspace) -> None:
        ppo, seed = spec.training, derive_seed(spec.step, spec.emulator.game, spec.emulator.mode, spec.seed)
        iterations = -(-ppo.steps // ppo.iteration_steps)
        super().__init__(ppo, iterations * ppo.iteration_steps, seed)
        self._report_every, self._cores = -(-iterations // _CURVE_POINTS), workspace.cores
        self._each: list[Any] = [self.make_env(spec.emulator, workspace.roms) for _ in range(ppo.environments)]
        self.agent = self.agent_class(spec, backbone, self._each[0].action_space, seed, workspace.hardware)
        self.encoder = self.agent.encoder
        self.atc = OnlineATC(spec, backbone, seed, workspace.hardware) if spec.contrast else None
        self._scores: list[float] = []
        self._saved_envs: Header | None = None
        self._game, self._restores = spec.emulator.game, suite_of(spec.emulator.game).restores

    def networks(self) -> tuple[nn.Module, Head]:
        return self.agent.backbone, self.agent.head

    @contextmanager
    def running(self) -> Iterator[None]:
        with VectorEnv(self._each, self._cores) as vector_env:
            self.envs = TrainingEnvs(vector_env, self.seed, self._saved_envs)
            if not (self._saved_envs and self._restores):
                self.envs.stagger(self.agent.settings.stagger, self.agent.actions)
            yield

    def step(self) -> Metrics:
        agent, atc, iteration = self.agent, self.atc, self.done // self.agent.settings.iteration_steps
        if atc is not None and self.done < atc.settings.policy_from:
            self._scores += warm_up(agent, self.envs, self.done, atc)
        else:
            rollout, finished = roll_out(agent, self.envs, self.done, atc)
            agent.update(rollout, self.done)
            self._scores += finished
        metrics = agent.metrics.read()
        if atc is not None:
            due = atc.updates_due(iteration)
            updating = Progress("initial ATC updates", len(due))
            for number in due:
                atc.update(number)
                if atc.settings.initial_updates:
                    updating.update(number + 1 - due.start)
            metrics |= {f"atc_{name}": value for name, value in atc.metrics.read().items() if name != "gradient_norm"}
        self.done += agent.settings.iteration_steps
        if self._scores and ((iteration + 1) % self._report_every == 0 or self.done == self.steps):
            metrics["score"], self._scores = float(np.mean(self._scores)), []
            self.curve.append((self.done, metrics["score"]))
        return metrics

    def state(self) -> State:
        weights = self.agent.state() | ({} if self.atc is None else self.atc.state())
        envs = self.envs.state() if self._restores else self.envs.state_of_new_episodes()
        return State(weights, {"scores": self._scores, "arena": envs})

    def restore(self, state: State) -> None:
        copy_into(self.agent.state(), state.tensors)
        if self.atc is not None:
            self.atc.restore(state.tensors)
        self._scores, self._saved_envs = state.values["scores"], state.values["arena"]
        if not restores(self._game) and self.agent.memory:
            self.agent.memory = self.agent.memory.without(np.array(True))

"""A Rainbow agent meets a task, one step at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
from torch import nn

from atari_pb.scenarios.evaluator import Episode
from atari_pb.scenarios.loop import Trainer
from atari_pb.scenarios.networks import Head
from atari_pb.scenarios.rainbow import RainbowSpec
from atari_pb.scenarios.rainbow.agent import RainbowAgent
from atari_pb.scenarios.rainbow.recorder import Recorder
from atari_pb.seeding import derive_seed
from atari_pb.suites import TASKS, make_env, restores
from atari_pb.suites.recording import single_transition
from atari_pb.training.metrics import Metrics, require_finite
from atari_pb.training.resume import State
from atari_pb.training.workspace import Workspace


class RainbowTrainer(Trainer):
    """Rainbow's trainer. Its curve has the step at which each training episode finished, and its score."""

    def __init__(
        self,
        spec: RainbowSpec,
        backbone: nn.Module,
        workspace: Workspace,
        seed: int | None = None,
        recorder: Recorder | None = None,
    ) -> None:
        seed = derive_seed(spec.step, spec.emulator.game, spec.emulator.mode, spec.seed) if seed is None else seed
        super().__init__(spec.training, spec.training.steps, seed)
        self._task, self._recorder = TASKS[spec.emulator.game], recorder
        self._env = make_env(spec.emulator, workspace.roms)
        actions: Any = self._env.action_space
        self.agent = RainbowAgent(spec, backbone, actions, seed, workspace)
        self._episode, self._losses = self._next_episode(), Metrics()
        self._starts_afresh = False

    def networks(self) -> tuple[nn.Module, Head]:
        return self.agent.target_backbone, self.agent.target_head

    def _next_episode(self) -> Episode:
        return Episode(derive_seed("train", self.seed, len(self.curve)))

    @contextmanager
    def running(self) -> Iterator[None]:
        # The environment is brought back by playing the episode again: ALE's own snapshots leave out the screen.
        self._stack, _ = self._env.reset(seed=self._episode.seed)
        for action in self._episode.actions:
            self._stack, *_ = self._env.step(action)
        if self._starts_afresh or not self.agent.replay.observed:
            self.agent.observe(self._stack, stack_cleared=True)
        yield
        if self._recorder is not None:
            self._recorder.save()

    def step(self) -> Metrics | None:
        agent, episode, metrics = self.agent, self._episode, None
        seen, action = self._stack, agent.choose(self._stack, self.done)
        self._stack, reward, terminated, truncated, info = self._env.step(action)
        if self._recorder is not None:
            transition = single_transition(self._task, seen, action, float(reward), terminated, truncated)
            self._recorder.add(self.done, transition, first_of_episode=not episode.actions)
        self.done += 1
        episode.score += float(reward)
        episode.actions.append(action)
        agent.replay.act(action, self._task.learnt_rewards(float(reward)), terminated or info.get("return_ends", False))
        if not terminated:
            agent.observe(self._stack, info.get("stack_cleared", False))
        if terminated or truncated:
            agent.replay.truncate()
            self.curve.append((self.done, episode.score))
            recent = float(np.mean([score for _, score in self.curve[-10:]]))
            metrics = self._losses | {
                "recent_score": recent,
                "score": episode.score,
                "epsilon": agent.epsilon(self.done),
            }
            self._episode = self._next_episode()
            self._stack, _ = self._env.reset(seed=self._episode.seed)
            agent.observe(self._stack, stack_cleared=True)
        for number in agent.updates_due(self.done):
            self._losses["loss"] = agent.update(number)
            require_finite(self._losses["loss"], self.done, self.done, self.settings)
        return metrics

    def state(self) -> State:
        logs = {} if self._recorder is None else self._recorder.save()
        return State(self.agent.state(), {"episode": asdict(self._episode), "logs": logs})

    def restore(self, state: State) -> None:
        self.agent.restore(state.tensors)
        self._episode = Episode(**state.values["episode"])
        if not restores(self._task.name):
            self.agent.replay.truncate()
            self._episode, self._starts_afresh = Episode(derive_seed("resumed", self.seed, self.done)), True
        if self._recorder is not None:
            self._recorder.restore(self.done, state.values["logs"])

"""SAC's loop of environment steps and updates."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

import numpy as np
import torch
from torch import nn

from atari_pb.data.slice_file import SliceWriter
from atari_pb.scenarios.evaluator import Episode, Evaluator, mean_score
from atari_pb.scenarios.loop import Trainer
from atari_pb.scenarios.networks import Head, NetworkPolicy
from atari_pb.scenarios.sac import SACSpec
from atari_pb.scenarios.sac.agent import SACAgent
from atari_pb.seeding import derive_seed
from atari_pb.specs.protocol import Play
from atari_pb.suites import TASKS, make_env, restores
from atari_pb.suites.base import Restorable
from atari_pb.training.metrics import Metrics
from atari_pb.training.resume import State, flatten
from atari_pb.training.workspace import Workspace


class SACTrainer(Trainer):
    """SAC's trainer. Its curve has evaluation scores or, with no evaluation episodes, training scores."""

    def __init__(self, spec: SACSpec, backbone: nn.Module, workspace: Workspace) -> None:
        sac, self._task = spec.training, TASKS[spec.emulator.game]
        super().__init__(sac, sac.steps, derive_seed(spec.step, self._task.name, spec.seed))
        self._env = make_env(spec.emulator, workspace.roms)
        (actions,) = self._env.action_space.shape or ()
        self.agent = SACAgent(spec, backbone, actions, self.seed, workspace.hardware)
        self.encoder = self.agent.encoder
        self._policy = NetworkPolicy(*self.networks(), self._task.observations, workspace.hardware, self.seed)
        self._policy.encoder.apart *= not spec.trains_backbone  # cached frame features would go stale
        self._evaluator = None
        if sac.evaluation_episodes:
            play = Play(episodes=sac.evaluation_episodes, epsilon=0)
            self._evaluator = Evaluator(spec.emulator, play, ("curve", spec.seed), workspace.roms)

    def networks(self) -> tuple[nn.Module, Head]:
        return self.agent.backbone, self.agent.actor

    def experience(self) -> SliceWriter:
        return self.agent.replay.as_slice(self._task.name)

    def _start_episode(self) -> None:
        self._episode = Episode(derive_seed("train", self.seed, self.done))
        self._stack, _ = self._env.reset(seed=self._episode.seed)
        self.agent.observe(self._stack, first=True)

    @contextmanager
    def running(self) -> Iterator[None]:
        if not self.done:
            self._start_episode()
        yield

    def step(self) -> Metrics | None:
        agent, sac, episode = self.agent, self.agent.settings, self._episode
        action = agent.choose(self._stack, self.done)
        self._stack, reward, terminated, truncated, _ = self._env.step(action)
        agent.replay.act(action, self._task.learnt_rewards(float(reward)), terminated)
        agent.observe(self._stack, first=False)
        self.done += 1
        episode.score += float(reward)
        episode.actions.append(action.tolist())
        if self.done >= sac.learning_starts:
            agent.update(self.done - sac.learning_starts)
        metrics = {}
        if terminated or truncated:
            metrics["training_score"] = episode.score
            self.curve += [] if self._evaluator else [(self.done, episode.score)]
            self._start_episode()
        if self._evaluator and (self.done % sac.evaluate_every == 0 or self.done == self.steps):
            metrics["score"] = mean_score(self._evaluator.play(self._policy))
            self.curve.append((self.done, metrics["score"]))
        return agent.metrics.read() | metrics if metrics or self.done == self.steps else None

    def state(self) -> State:
        saved = self._env.state() if isinstance(self._env, Restorable) else {}
        env = flatten(env={name: torch.from_numpy(array) for name, array in saved.items()})
        return State(self.agent.state() | env, {"episode": asdict(self._episode)})

    def restore(self, state: State) -> None:
        self.agent.restore(state.tensors)
        if not restores(self._task.name):
            self._start_episode()
            return
        self._episode = Episode(**state.values["episode"])
        self._stack, _ = self._env.reset(seed=self._episode.seed)
        if isinstance(self._env, Restorable):
            self._stack = self._env.restore({name: state.tensors[f"env.{name}"].numpy() for name in self._env.state()})
        else:
            for action in self._episode.actions:
                self._stack, *_ = self._env.step(np.array(action, np.float32))

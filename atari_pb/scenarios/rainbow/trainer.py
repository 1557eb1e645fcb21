"""Rainbow's loop of environment steps and updates."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
from torch import nn

from atari_pb.errors import UserError
from atari_pb.scenarios.evaluator import Episode
from atari_pb.scenarios.feature_cache import MemoryBudget
from atari_pb.scenarios.loop import JointTrainer, Step, released
from atari_pb.scenarios.networks import Head
from atari_pb.scenarios.rainbow import FEWEST_IN_A_TURN, RainbowSpec
from atari_pb.scenarios.rainbow.agent import RainbowAgent
from atari_pb.scenarios.rainbow.learner import RainbowLearner
from atari_pb.scenarios.rainbow.recorder import Recorder
from atari_pb.seeding import derive_seed
from atari_pb.suites import TASKS, make_env, restores, suite_of
from atari_pb.suites.recording import single_transition
from atari_pb.suites.vector_env import Outcome, VectorEnv
from atari_pb.training.metrics import Metrics, require_finite
from atari_pb.training.resume import State
from atari_pb.training.workspace import Workspace


class RainbowTrainer(JointTrainer):
    """Rainbow's trainer. Its curve has each training episode's final step and score."""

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
        self.env = make_env(spec.emulator, workspace.roms)
        actions: Any = self.env.action_space
        self.agent = RainbowAgent(spec, backbone, actions, seed, workspace)
        self.encoder, self.episode, self.losses = self.agent.encoder, self._next_episode(), Metrics()
        self._starts_afresh = False

    def networks(self) -> tuple[nn.Module, Head]:
        return self.agent.target_backbone, self.agent.target_head

    def _next_episode(self) -> Episode:
        return Episode(derive_seed("train", self.seed, len(self.curve)))

    @classmethod
    @contextmanager
    def stepping(cls, trainers: Sequence["RainbowTrainer"]) -> Iterator[Step]:
        """Step the runs, on a GPU in two alternating halves: one half's emulators step while the other learns."""
        hardware = trainers[0].agent.workspace.hardware
        middle = len(trainers) // 2 if hardware.device.type != "cpu" and len(trainers) >= 2 * FEWEST_IN_A_TURN else 0
        with ExitStack() as stack:
            budget = MemoryBudget(hardware)
            groups = [RunGroup(half, budget, stack) for half in (trainers[:middle], trainers[middle:]) if half]
            yield lambda: [metrics for group in groups for metrics in group.step()]
            for trainer in trainers:
                if trainer._recorder is not None:
                    trainer._recorder.save()

    def start(self, stack: np.ndarray) -> None:
        if self._starts_afresh or not self.agent.replay.observed:
            self.observe(stack, stack_cleared=True)

    def observe(self, stack: np.ndarray, stack_cleared: bool) -> None:
        self.agent.replay.observe(self._task.observations.newest_frames(stack), stack_cleared)

    def record(self, seen: np.ndarray, action: int, outcome: Outcome, stack: np.ndarray) -> Metrics | None:
        """Record one step. If it ends the episode, return metrics; the caller must then start the next episode."""
        episode, replay, (reward, terminated, truncated, *_) = self.episode, self.agent.replay, outcome
        if self._recorder is not None:
            transition = single_transition(self._task, seen, action, reward, terminated, truncated)
            self._recorder.add(self.done, transition, first_of_episode=not episode.actions)
        self.done += 1
        episode.score += reward
        episode.actions.append(action)
        replay.act(action, self._task.learnt_rewards(reward), terminated or outcome.return_ends)
        if not terminated:
            self.observe(stack, outcome.stack_cleared)
        if not (terminated or truncated):
            return None
        replay.truncate()
        self.curve.append((self.done, episode.score))
        self.episode = self._next_episode()
        recent = float(np.mean([score for _, score in self.curve[-10:]]))
        return self.losses | {"recent_score": recent, "score": episode.score, "epsilon": self.agent.epsilon(self.done)}

    def state(self) -> State:
        logs = {} if self._recorder is None else self._recorder.save()
        return State(self.agent.state(), {"episode": asdict(self.episode), "logs": logs})

    def restore(self, state: State) -> None:
        self.agent.restore(state.tensors)
        self.episode = Episode(**state.values["episode"])
        if not restores(self._task.name):
            self.agent.replay.truncate()
            self.episode, self._starts_afresh = Episode(derive_seed("resumed", self.seed, self.done)), True
        if self._recorder is not None:
            self._recorder.restore(self.done, state.values["logs"])


class RunGroup:
    """Runs whose emulators step together and that share a learner. The CPU synchronises at most once per step."""

    def __init__(self, runs: Sequence[RainbowTrainer], budget: MemoryBudget, closing: ExitStack) -> None:
        closing.enter_context(released(self))
        self._runs, self._done, first = runs, runs[0].done, runs[0].agent
        self._settings, cores = first.spec.training, first.workspace.cores
        forks = suite_of(first.spec.emulator.game).survives_fork
        self._envs = closing.enter_context(VectorEnv([run.env for run in runs], cores if forks else 1, self._fail))
        # Restore each environment by replaying its episode, since ALE's snapshots leave out the screen.
        self._envs.reset({number: run.episode.seed for number, run in self._live()})
        for step in range(max(len(run.episode.actions) for run in runs)):
            actions = {n: run.episode.actions[step] for n, run in self._live() if step < len(run.episode.actions)}
            self._envs.step(actions)
        for run, stack in zip(runs, self._envs.stacks, strict=True):
            run.start(stack)
        self.learner = closing.enter_context(released(RainbowLearner([run.agent for run in runs], budget)))
        self._launch(range(0))

    def _live(self) -> list[tuple[int, RainbowTrainer]]:
        return [(number, run) for number, run in enumerate(self._runs) if not run.error]

    def _fail(self, number: int, error: Exception) -> None:
        self._runs[number].error = error

    def _launch(self, updates: range) -> None:
        self._explored = {number: run.agent.explores(self._done) for number, run in self._live()}
        acts = None in self._explored.values()
        arriving = self.learner.advance(updates, acts)
        self._updated, self._arriving = bool(updates), arriving if acts or updates else None

    def _actions(self) -> dict[int, int]:
        """Wait for the learner, fail the runs whose loss is not finite, and return the remaining runs' actions."""
        losses, best = np.asarray(self._arriving).tolist() if self._arriving else ([], [])
        for number, run in self._live() if self._updated else ():
            run.losses["loss"] = losses[number]
            try:
                require_finite(losses[number], self._done, self._done, self._settings)
            except UserError as error:
                run.error = run.root_cause(error)
        explored = {number: self._explored[number] for number, _ in self._live()}
        return {number: int(best[number]) if action is None else action for number, action in explored.items()}

    def step(self) -> list[Metrics | None]:
        envs, actions, metrics = self._envs, self._actions(), dict[int, Metrics]()
        seen = envs.stacks.copy()
        for number, outcome in envs.step(actions).items():
            if ended := self._runs[number].record(seen[number], actions[number], outcome, envs.stacks[number]):
                metrics[number] = ended
        if metrics:
            envs.reset({number: self._runs[number].episode.seed for number in metrics})
            for number in metrics:
                self._runs[number].observe(envs.stacks[number], stack_cleared=True)
        self._done += 1
        self._launch(self._settings.updates_due(self._done))
        if self._done == self._settings.steps:
            self._actions()
        return [metrics.get(number) for number in range(len(self._runs))]

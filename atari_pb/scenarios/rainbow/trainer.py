"""The loop in which a Rainbow agent meets a game."""

from dataclasses import asdict
from typing import Any

import gymnasium
import numpy as np

from atari_pb.progress import Progress
from atari_pb.scenarios.evaluator import Episode
from atari_pb.scenarios.rainbow.agent import RainbowAgent
from atari_pb.scenarios.rainbow.recorder import Recorder
from atari_pb.seeding import derive_seed
from atari_pb.suites.recording import single_transition
from atari_pb.training.metrics import Board, require_finite
from atari_pb.training.resume import Resume, State


def train_online(
    agent: RainbowAgent,
    env: gymnasium.Env[np.ndarray, Any],
    resume: Resume | None = None,
    board: Board | None = None,
    recorder: Recorder | None = None,
) -> list[tuple[int, float]]:
    """Returns the learning curve: the step at which each training episode finished, and its score."""
    resume, board = resume or Resume(), board or Board()
    step = 0
    curve: list[tuple[int, float]] = []

    def next_episode() -> Episode:
        return Episode(derive_seed("train", agent.seed, len(curve)))

    def state() -> State:
        logs = {} if recorder is None else recorder.save()
        return agent.state(), {"step": step, "curve": curve, "episode": asdict(episode), "logs": logs}

    episode = next_episode()
    if saved := resume.load():
        tensors, values = saved
        agent.restore(tensors)
        step, curve, episode = values["step"], list(map(tuple, values["curve"])), Episode(**values["episode"])
        if recorder is not None:
            recorder.restore(step, values["logs"])
    # The emulator is brought back by playing the episode again: ALE's own snapshots leave out the screen.
    stack, _ = env.reset(seed=episode.seed)
    for action in episode.actions:
        stack, *_ = env.step(action)
    if not saved:
        agent.observe(stack, stack_cleared=True)

    progress = Progress("steps", agent.settings.steps, step)
    metrics: dict[str, float] = {}
    with resume:
        while step < agent.settings.steps:
            action, frame = agent.choose(stack, step), stack[-1]
            stack, reward, ended, cut_off, info = env.step(action)
            if recorder is not None:
                transition = single_transition(frame, action, float(reward), ended, cut_off)
                recorder.add(step, transition, first_of_episode=not episode.actions)
            step += 1
            episode.score += float(reward)
            episode.actions.append(action)
            agent.replay.act(action, np.sign(float(reward)), terminal=ended or info["life_lost"])
            if not ended:
                agent.observe(stack, info["stack_cleared"])
            if ended or cut_off:
                agent.replay.cut_off()
                curve.append((step, episode.score))
                metrics["recent_score"] = float(np.mean([score for _, score in curve[-10:]]))
                board.write(step, metrics | {"score": episode.score, "epsilon": agent.epsilon(step)})
                episode = next_episode()
                stack, _ = env.reset(seed=episode.seed)
                agent.observe(stack, stack_cleared=True)
            for number in agent.updates_due(step):
                metrics["loss"] = agent.update(number)
                require_finite(metrics["loss"], step, step, agent.settings)
            progress.update(step, **metrics)
            resume.save_if_due(step, state)
    resume.save_at_end(state)
    if recorder is not None:
        recorder.save()
    return curve

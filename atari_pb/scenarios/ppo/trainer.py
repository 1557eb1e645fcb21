"""The loop in which a PPO agent meets a game: a rollout, the policy's updates, and then the encoder's."""

import numpy as np
import torch

from atari_pb.data.augmentation import to_device
from atari_pb.progress import Progress
from atari_pb.scenarios.ppo.agent import PPOAgent, Rollout, advantages
from atari_pb.scenarios.ppo.online_atc import OnlineATC
from atari_pb.scenarios.ppo.training_envs import TrainingEnvs
from atari_pb.seeding import stream
from atari_pb.suites.vector_env import VectorEnv
from atari_pb.training.metrics import Board, require_finite
from atari_pb.training.resume import Resume, State, copy_into

_CURVE_POINTS = 100


def warm_up(agent: PPOAgent, arena: TrainingEnvs, step: int, atc: OnlineATC) -> list[float]:
    """An iteration of random actions. Returns the scores of the episodes that finished."""
    rng, scores = stream("actions", agent.seed, step), []
    for _ in range(agent.settings.rollout):
        atc.observations.add(arena.stacks, arena.ages)
        scores += arena.step(rng.integers(agent.actions.start, agent.actions.stop, len(arena.stacks))).scores
    return scores


def roll_out(
    agent: PPOAgent, arena: TrainingEnvs, step: int, atc: OnlineATC | None = None
) -> tuple[Rollout, list[float]]:
    """Rewards are clipped to their sign. An episode that is cut off is owed the value of where it stood."""
    settings, rng = agent.settings, stream("actions", agent.seed, step)
    inputs, rows, scores = [], [], []
    for _ in range(settings.rollout):
        if atc is not None:
            atc.observations.add(arena.stacks, arena.ages)
        seen, choices, log_probs, values = agent.act(arena.stacks, rng)
        outcome = arena.step(choices + agent.actions.start)
        rewards = np.sign(outcome.rewards)
        if outcome.last_stacks:
            owed = agent.values(np.stack(list(outcome.last_stacks.values())))
            rewards[list(outcome.last_stacks)] += settings.gamma * owed
        inputs.append(seen)
        rows.append((choices, log_probs, values, rewards, outcome.over))
        scores += outcome.scores
    choices, log_probs, values, rewards, over = map(np.stack, zip(*rows, strict=True))
    with_last = np.vstack([values, agent.values(arena.stacks)])
    gains = advantages(rewards, with_last, over, settings.gamma, settings.gae_lambda)
    fields = (to_device(each.ravel(), agent.hardware.device) for each in (choices, log_probs, gains, gains + values))
    return Rollout(torch.cat(inputs), *fields), scores


def train_on_policy(
    agent: PPOAgent,
    vector_env: VectorEnv,
    atc: OnlineATC | None = None,
    resume: Resume | None = None,
    board: Board | None = None,
) -> list[tuple[int, float]]:
    """Returns the learning curve: steps, and the mean score of the episodes that finished since the one before."""
    resume, board, settings = resume or Resume(), board or Board(), agent.settings
    step, curve, scores = 0, list[tuple[int, float]](), list[float]()
    tensors, values = resume.load() or ({}, {})
    if values:
        copy_into(agent.state(), tensors)
        if atc is not None:
            atc.restore(tensors)
        step, curve, scores = values["step"], list(map(tuple, values["curve"])), values["scores"]
    del tensors
    arena = TrainingEnvs(vector_env, agent.seed, values.get("arena"))

    def state() -> State:
        weights = agent.state() | ({} if atc is None else atc.state())
        return weights, {"step": step, "curve": curve, "scores": scores, "arena": arena.state()}

    starts = range(0, settings.steps, settings.iteration_steps)
    report_every = -(-len(starts) // _CURVE_POINTS)
    progress = Progress("steps", starts[-1] + starts.step, step)
    with resume:
        for iteration in range(step // starts.step, len(starts)):
            if atc is not None and step < atc.settings.policy_from:
                scores += warm_up(agent, arena, step, atc)
            else:
                rollout, finished = roll_out(agent, arena, step, atc)
                agent.update(rollout, step)
                scores += finished
            metrics = agent.metrics.read()
            if atc is not None:
                due = atc.updates_due(iteration)
                updating = Progress("initial ATC updates", len(due))
                for number in due:
                    atc.update(number)
                    if atc.settings.initial_updates:
                        updating.update(number + 1 - due.start)
                metrics |= atc.metrics.read()
            step += starts.step
            require_finite(sum(metrics.values()), step - starts.step + 1, step, settings)
            if scores and ((iteration + 1) % report_every == 0 or step >= settings.steps):
                curve.append((step, float(np.mean(scores))))
                scores = []
                board.write(step, metrics | {"score": curve[-1][1]})
            progress.update(step, **metrics, **({"recent_score": curve[-1][1]} if curve else {}))
            resume.save_if_due(step, state)
    resume.save_at_end(state)
    agent.backbone.eval()
    return curve

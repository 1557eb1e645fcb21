"""Count each job's work from its spec: passes through the backbone, updates and emulator steps."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from atari_pb.cost.counts import in_atari_steps, open_data_steps, shared_work, training_cost
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.base import Cost
from atari_pb.scenarios.offline_bc import FINAL_EPISODES, HELD_FINALISTS, SCREENING_EPISODES, CloningSpec
from atari_pb.scenarios.open_data import shipped_reference
from atari_pb.scenarios.ppo import PPOSpec
from atari_pb.scenarios.rainbow import FEWEST_IN_A_TURN
from atari_pb.specs.jobs import ReferenceSpec, RunSpec, TeacherSpec
from atari_pb.specs.sizes import backbone_of
from atari_pb.study.jobs import Job
from atari_pb.suites import TASKS

EPISODE_STEPS = 2000
UNFROZEN_BC, STORED_BC, PLAY = "offline_bc_unfrozen", "offline_bc_stored", "play"


@dataclass(frozen=True)
class Work:
    """A part of a job that runs at one speed."""

    kind: str
    """`pretrain`, a scenario's name, `UNFROZEN_BC`, `STORED_BC` or `PLAY`. Empty if no backbone runs."""
    cost: Cost
    pass_flop: float = 0.0
    side_by_side: int = 1
    """The number of emulators that step in parallel, which limits the cores that they can use."""
    consoles: int = 0
    """The number of emulators that are started."""
    together: int = 1
    """The number of runs that share the job's kernel launches and cores."""
    takes_turns: bool = False
    """Whether the emulators step while the GPU processes other frame stacks."""
    flop_a_second: float = 0.0
    """The measured FLOP/s of a user-supplied network, or 0 if it was not timed."""

    @property
    def flop(self) -> float:
        """The total FLOP. A pass with gradients costs as much as three forward passes."""
        return (self.cost.forward + 3 * self.cost.backward) * self.pass_flop


def training_work(spec: RunSpec, cost: Cost) -> Iterator[Work]:
    work = Work(spec.step, cost, backbone_of(spec.model).flop)
    if isinstance(spec, PPOSpec):
        yield replace(work, side_by_side=spec.training.environments)
    elif isinstance(spec, CloningSpec) and not spec.frozen:
        yield replace(work, kind=UNFROZEN_BC)
    elif isinstance(spec, CloningSpec) and spec.training.kept_views:
        yield replace(work, cost=replace(cost, updates=0))
        yield Work(STORED_BC, Cost(0, 0, cost.updates))
    else:
        yield work


def _episode_steps(spec: RunSpec | ReferenceSpec) -> int:
    return spec.play.longest(min(spec.emulator.max_steps, EPISODE_STEPS))


def work_of(job: Job, cost: Cost | None) -> Iterator[Work]:
    spec = job.trained
    if cost and isinstance(spec, RunSpec):
        yield from training_work(spec, cost)
        episodes, length = spec.play.episodes, _episode_steps(spec)
        played = in_atari_steps(Cost(episodes * length, 0, length, episodes * length), spec.emulator)
        yield Work(
            PLAY,
            played,
            0 if job.is_blind else backbone_of(spec.model).flop,
            side_by_side=episodes,
            consoles=episodes,
            takes_turns=SCENARIOS[spec.step].steps_together,
        )
    elif cost and cost.updates:
        yield Work(spec.step, cost, backbone_of(dict(spec)["model"]).flop)
    elif isinstance(spec, ReferenceSpec) and not shipped_reference(job.path):
        actions, episodes = getattr(TASKS[spec.emulator.game].actions, "count", 1), spec.play.episodes
        choosing = actions * min(episodes, SCREENING_EPISODES) + (2 + HELD_FINALISTS) * min(episodes, FINAL_EPISODES)
        count = {"held_actions": actions * episodes, "blind": choosing}.get(spec.policy, episodes)
        yield Work("", Cost(0, 0, 0, count * _episode_steps(spec)), consoles=episodes)
    elif isinstance(spec, TeacherSpec):
        yield Work("", Cost(0, 0, 0, spec.rows), consoles=1)
    elif steps := open_data_steps(job):
        yield Work("", Cost(0, 0, 0, steps), consoles=1)


def work_in_group(group: Sequence[Job]) -> dict[Job, list[Work]]:
    """Return the work of each run in a group. Passes that seeds share are charged to the first seed."""
    work, shared = {}, set()
    for job in group:
        if (cost := training_cost(job)) and (key := shared_work(job)):
            cost = replace(cost, forward=0) if key in shared else cost
            shared.add(key)
        work[job] = [
            replace(part, together=len(group), takes_turns=part.takes_turns or len(group) >= 2 * FEWEST_IN_A_TURN)
            for part in work_of(job, cost)
        ]
    return work


def counted_work(groups: Iterable[Sequence[Job]]) -> dict[Job, list[Work]]:
    return {job: work for group in groups for job, work in work_in_group(group).items()}

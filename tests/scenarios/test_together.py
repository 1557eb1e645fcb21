"""Runs that step together learn and play what they would alone, and what plain code does."""

import copy
import signal

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from torch.nn import functional as F

from atari_pb import AtariEnv, UserError
from atari_pb.data.augmentation import Draws, augment, draw_views, in_views
from atari_pb.data.order import batch_numbers
from atari_pb.errors import Interrupted
from atari_pb.models.backbones import seeded_backbone
from atari_pb.scenarios import SCENARIOS
from atari_pb.scenarios.evaluator import Evaluator, JointPlay
from atari_pb.scenarios.networks import ActionHead
from atari_pb.scenarios.offline_bc.trainer import BatchedCloning, CloningTrainer
from atari_pb.scenarios.rainbow.head import ReturnHead
from atari_pb.specs.jobs import EmulatorSpec
from atari_pb.specs.protocol import Augmentation, Play
from atari_pb.specs.validation import merged
from atari_pb.suites.atari.games import OBSERVATIONS
from atari_pb.training.optimiser import learning_rate
from atari_pb.training.resume import Resume
from tests.support.runs import fine_tune, fine_tune_all, outcomes
from tests.support.studies import ONE_RUN, cpu, on_cpu, study, teacher_slice

GAMES = ["Breakout", "Boxing"]  # 4 actions and 18
SETTINGS = {
    "methods": ["random"],
    "seeds": [0, 1],
    "games": {"finetune": GAMES},
    "model": {"backbone": "tiny_cnn"},
    "emulator": {"max_steps": 30},
    "offline_bc": {"epochs": 25, "batch_size": 8, "clip": 0.5, "weight_decay": 0.01, "cached_views": 0},
    "online_rl": {
        "steps": 120,
        "learning_starts": 20,
        "updates_per_step": 2,
        "batch_size": 4,
        "clip": 0.1,
        "epsilon_steps": 60,
        "lr": 1e-4,
    },
}
LOSS_TOLERANCE = 1e-3


def specs_of(scenario, **settings):
    return [
        run.job.spec
        for run in study(**merged(merged(ONE_RUN, SETTINGS), {"scenarios": [scenario], scenario: settings})).runs
    ]


def backbone():
    return seeded_backbone("tiny_cnn", OBSERVATIONS, 0)


@pytest.fixture(scope="module")
def slices():
    return [teacher_slice(game, 64).opened() for game in GAMES]


def losses_of(specs, slices):
    """Each run's loss at every report of offline BC, or at every step of Rainbow."""
    network, place = backbone(), on_cpu()
    trainers = [
        SCENARIOS[spec.step].trainer(
            spec, network, [piece for piece in slices if piece.game == spec.emulator.game], place
        )
        for spec in specs
    ]
    losses = []
    with trainers[0].stepping(trainers) as step:
        while trainers[0].done < trainers[0].steps:
            reports = step()
            if all(
                row := [getattr(trainer, "losses", report) for trainer, report in zip(trainers, reports, strict=True)]
            ):
                losses.append([metrics["loss"] for metrics in row])
    return np.array(losses).T


@pytest.mark.parametrize(
    ("scenario", "settings"),
    [
        ("offline_bc", {}),
        ("offline_bc", {"cached_views": 2}),
        ("offline_bc", {"shared_views": True, "view_epochs": 4}),
        ("online_rl", {"cached_views": 0}),
        ("online_rl", {"refreshed_views": 2}),
    ],
)
@pytest.mark.slow
def test_200_updates_have_the_same_losses_together_and_alone(slices, scenario, settings):
    specs = specs_of(scenario, **settings)
    together = losses_of(specs, slices)
    assert together.shape[1] >= 50 and len({each[-1] for each in together}) == 4
    for number in (0, 3):
        np.testing.assert_allclose(together[number], losses_of([specs[number]], slices)[0], rtol=LOSS_TOLERANCE)


def test_cloning_together_is_torchs_adamw_on_each_head(slices):
    specs, network, place = specs_of("offline_bc", epochs=1)[1:3], backbone(), on_cpu(micro_batch=3)
    own = {piece.game: [piece] for piece in slices}
    trainers = [SCENARIOS[spec.step].trainer(spec, network, own[spec.emulator.game], place) for spec in specs]
    heads, settings = [copy.deepcopy(trainer.head) for trainer in trainers], specs[0].training
    with trainers[0].stepping(trainers) as step:
        for _ in range(8):
            step()
    for trainer, head in zip(trainers, heads, strict=True):
        adam = torch.optim.AdamW(head.parameters(), betas=settings.betas, eps=settings.eps, weight_decay=0.01)
        for number in range(8):
            windows = trainer.sampler.gather(batch_numbers(number, 8, 64, trainer.seed))
            draws = Draws(("clone", trainer.seed, number), range(8), 8, torch.device("cpu"))
            logits = head(network(augment(torch.from_numpy(windows.frames), specs[0].augmentation, draws, 0)))
            adam.zero_grad()
            F.cross_entropy(logits, torch.from_numpy(windows.actions[:, 0])).backward()
            assert torch.nn.utils.clip_grad_norm_(head.parameters(), 0.5) > 0.5
            adam.param_groups[0]["lr"] = learning_rate(settings, number / 8)
            adam.step()
        torch.testing.assert_close(trainer.head.state_dict(), head.state_dict(), rtol=0, atol=2e-4)


@pytest.mark.parametrize("neck", ["spatial", "flat"])
@pytest.mark.parametrize("dueling", [None, True, False])
def test_stacked_heads_give_what_each_head_gives(neck, dueling):
    torch.manual_seed(0)
    spec = specs_of("online_rl", dueling=bool(dueling))[0]
    model, spaces = spec.model.model_copy(update={"neck": neck}), [Discrete(3), Discrete(9, start=1), Discrete(6)]
    heads = [
        ActionHead((5, 2, 3), model, space) if dueling is None else ReturnHead((5, 2, 3), model, space, spec.training)
        for space in spaces
    ]
    features, before = torch.randn(3, 50, 5, 2, 3), copy.deepcopy(heads)
    stacked = heads[0].together(heads, cpu())
    for number, head in enumerate(before):
        expected = head(features[number])
        torch.testing.assert_close(stacked(features)[number, :, : expected.shape[1]], expected, rtol=1e-4, atol=1e-4)
        assert stacked.greedy(features)[number].tolist() == head.act(features[number], None).tolist()
    assert torch.equal(stacked.greedy(features[[0, 2]], (0, 2)), stacked.greedy(features)[[0, 2]])


def test_views_that_are_drawn_ahead_are_the_same():
    stacks, settings = torch.randint(256, (5, 4, 9, 9), dtype=torch.uint8), Augmentation(shift=2, intensity=0.3)
    expected = augment(stacks, settings, Draws(("key", 1), range(5), 5, torch.device("cpu")), "name")
    assert torch.equal(
        in_views(stacks, settings, torch.from_numpy(draw_views(settings, ("key", 1), "name", 5))), expected
    )


@pytest.mark.parametrize(("widths", "processes"), [([4], 1), ([2, 2], 2)])
@pytest.mark.slow
def test_finished_episodes_are_replaced_from_other_runs(widths, processes):
    def evaluators():
        emulators = [EmulatorSpec(game="Breakout", preset="dopamine", max_steps=steps) for steps in (60, 10, 10)]
        return [
            Evaluator(each, Play(episodes=3, epsilon=0.5), run, None, processes) for run, each in enumerate(emulators)
        ]

    def policy(stacks, *_):
        sizes.append(len(stacks))
        return stacks.sum((1, 2, 3)) % 4

    sizes = []
    played = list(JointPlay(evaluators(), widths).outcomes(policy))
    assert set(sizes) == {widths[0]}
    assert next(run for run, _ in played) == 1  # it does not wait for the first
    assert dict(played) == {run: each.play(policy) for run, each in enumerate(evaluators())}


@pytest.mark.parametrize(("scenario", "failing_step"), [("offline_bc", 7), ("online_rl", 1), ("online_rl", 25)])
@pytest.mark.slow
def test_an_emulator_that_fails_ends_only_its_runs(slices, monkeypatch, scenario, failing_step):
    specs = specs_of(scenario, **({"epochs": 1} if scenario == "offline_bc" else {"steps": 40}))
    step = AtariEnv.step

    def failing(env, action):
        if env.game.name == "Boxing" and env._steps + 1 == failing_step:
            raise ValueError("It broke.")
        return step(env, action)

    monkeypatch.setattr(AtariEnv, "step", failing)
    for spec, found in zip(specs, outcomes(specs, backbone(), slices, [on_cpu() for _ in specs]), strict=True):
        if spec.emulator.game == "Boxing":
            assert str(found) == "It broke."
        else:
            assert found.episodes == fine_tune(spec, backbone(), slices, on_cpu()).episodes


class NanInBoxing(torch.nn.Conv2d):
    def forward(self, images):
        return super().forward(images) * torch.where(
            images.mean((1, 2, 3), keepdim=True).sub(0.45).abs() < 0.15, torch.nan, 1
        )


@pytest.mark.slow
def test_features_that_are_not_finite_in_one_game_end_only_its_runs(slices, monkeypatch):
    monkeypatch.setattr("atari_pb.scenarios.fine_tune.is_separable", lambda *_: True)
    specs = specs_of("offline_bc", epochs=1)
    for spec, found in zip(
        specs, outcomes(specs, NanInBoxing(4, 2, 14, 14), slices, [on_cpu() for _ in specs]), strict=True
    ):
        if spec.emulator.game == "Boxing":
            assert isinstance(found, UserError) and "NaN or infinite features in training" in str(found)
        else:
            assert all(weight.isfinite().all() for weight in found.policy.head.parameters()) and found.episodes


@pytest.mark.parametrize(
    ("scenario", "settings"), [("offline_bc", {"epochs": 6}), ("online_rl", {"steps": 60, "refreshed_views": 2})]
)
@pytest.mark.slow
def test_a_company_that_is_stopped_goes_on_to_the_same_weights(slices, tmp_path, monkeypatch, scenario, settings):
    specs, save_if_due = specs_of(scenario, **settings), Resume.save_if_due
    calm, places = fine_tune_all(specs, backbone(), slices, [on_cpu() for _ in specs]), [on_cpu() for _ in specs]
    for number, place in enumerate(places):
        place.state_file = tmp_path / str(number) / "state.safetensors"

    def stopping(resume, step, save):
        resume.stop_signal = signal.SIGTERM * (step == 37)
        save_if_due(resume, step, save)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Resume, "save_if_due", stopping)
        fine_tune_all(specs, backbone(), slices, places)
    for resumed, expected in zip(fine_tune_all(specs, backbone(), slices, places), calm, strict=True):
        assert (resumed.curve, resumed.episodes) == (expected.curve, expected.episodes)
        torch.testing.assert_close(resumed.policy.head.state_dict(), expected.policy.head.state_dict(), rtol=0, atol=0)


def test_ten_times_the_runs_keep_no_more_views_in_memory(slices, tmp_path):
    def held(runs):
        spec, place, network = specs_of("offline_bc", cached_views=1)[0], on_cpu(cache_memory_gb=5e-4), backbone()
        place.spill_folder = tmp_path
        trainers = [
            CloningTrainer(spec.model_copy(update={"seed": seed}), network, slices[:1], place) for seed in range(runs)
        ]
        tiers = BatchedCloning(trainers).views.cache._tiers.values()
        return sum(tier.features.nbytes for tier in tiers if hasattr(tier, "features"))

    assert 4e5 < held(2) == held(20) <= 5e5

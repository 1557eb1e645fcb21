"""Which encoders and runs the ATC study has, and its rivals' equations."""

from collections import Counter

import numpy as np
import pytest
import torch

from atari_pb import UserError
from atari_pb.config.loading import load_settings
from atari_pb.cost.plan import jobs_left
from atari_pb.files import read_tensor_header
from atari_pb.models.backbones import build_backbone
from atari_pb.objectives import local_and_final
from atari_pb.report.figures.heat_maps import attention
from atari_pb.report.output import SCORES
from atari_pb.report.receipts import Receipts
from atari_pb.report.reports import Reports
from atari_pb.statistics.intervals import mean_interval
from atari_pb.study.atc.atari import atc_departures
from atari_pb.study.study import STUDIES
from atari_pb.suites.atari.games import OBSERVATIONS
from atari_pb.training.learner import Learner
from tests.objectives.test_objective_equations import ROWS, Case, no_gradients, slices  # noqa: F401
from tests.support.jobs import make_here, workflow
from tests.support.studies import ROOT, cpu, names_in, numbered_slice, study, trial

pytestmark = pytest.mark.usefixtures("quick_starts")


def atc_study(scale="paper", **overrides):
    return STUDIES["atc"](load_settings(ROOT, {"scale": scale, **overrides}))


def test_the_papers_runs_and_data():
    atc = atc_study()
    per_game_and_seed = {"online": 4, "own_game": 6, "all_games": 1, "all_games_wide": 1, "held_out": 1}
    per_game_and_seed |= {"shift_0": 1, "shift_0.1": 1, "shift_1": 1}
    assert Counter(run.variant for run in atc.runs) == {name: 8 * 3 * n for name, n in per_game_and_seed.items()}
    assert {run.job.spec.emulator.preset for run in atc.runs} == {"atc"}
    for run in (run for run in atc.runs if run.method.objective):
        encoder = run.job.inputs["encoder"][0]
        data = [job.spec for job in encoder.inputs["slices"]]
        games = {spec.game for spec in data}
        assert {(spec.checkpoints, spec.rows) for spec in data} == {((15,), 125_000)}
        assert len(games) == {"all_games": 8, "all_games_wide": 8, "held_out": 7}.get(run.variant, 1)
        assert (run.task.game in games) == run.seen_in_pretraining == (run.variant != "held_out")
        assert (encoder.spec.model.backbone == "atc_cnn_wide") == (run.variant == "all_games_wide")


@torch.enable_grad()
@pytest.mark.slow
def test_pretraining_makes_its_updates_however_much_data_there_is(tmp_path):
    flow = workflow(tmp_path, atc_study={"atc_updates": 20, "rival_updates": 10})
    encoders = {(run.method.name, run.variant): run.encoder for run in flow.reports_of("atc").study.runs}
    for key, asked in {
        ("atc_residual", "own_game"): 20,
        ("atc_residual", "all_games"): 20,
        ("st_dim", "own_game"): 10,
    }.items():
        made = read_tensor_header(make_here(flow, encoders[key]))["history"][-1]["step"]
        assert made == asked


@pytest.mark.parametrize("scale", ["test", "demo", "small", "single_gpu", "paper"])
@pytest.mark.slow
def test_it_is_there_at_every_scale_and_outside_the_default_target(scale):
    reports = Reports(study(scale, methods="random", ablations=[]))
    assert "online_ppo" in {job.rule for job in jobs_left(reports.study, ["atc"])}
    assert "online_ppo" not in {job.rule for job in jobs_left(reports.study, ["all"])}
    assert {"arms", "objectives", "fig13", "shift", "attention"} == names_in(Reports(atc_study(scale)), "figures")


def test_the_main_benchmark_takes_the_scenario_and_the_rivals():
    reports = Reports(study(methods="st_dim", scenarios="online_ppo"))
    assert {(run.job.rule, run.job.spec.frozen, run.job.spec.contrast) for run in reports.study.runs} == {
        ("online_ppo", True, None)
    }
    assert "fig4" in names_in(reports)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"arms": ["decopled"]}, "Did you mean 'decoupled'"),
        ({"objectives": ["stdim"]}, "Did you mean 'st_dim'"),
        ({"overrides": {"pretrain": {"row": 5}}}, "Did you mean 'rows'"),
        ({"overrides": {"paths": {"results": "x"}}}, "cannot set paths.results"),
        ({"online": {"policy_from": 512}}, "must be below online_ppo.steps"),
        ({"online": {"replay_size": 21}}, "replay_size must be at least 22"),
        ({"online": {"sequence": 30}}, "contrast_from must be at least 74"),
        ({"online": {"updates": 0}}, "decoupled no ATC update"),
        ({"games": ["Alien"]}, "no scripted teacher"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        atc_study("test", atc_study=settings)


def test_the_wide_encoder_is_wide_whatever_the_method_says():
    atc = atc_study("test", method_settings={"atc_residual": {"model": {"backbone": "atc_cnn"}}})
    backbones = {
        run.variant: run.job.inputs["encoder"][0].spec.model.backbone for run in atc.runs if run.method.objective
    }
    assert (backbones["all_games"], backbones["all_games_wide"]) == ("atc_cnn", "small_cnn")


def test_shared_settings_count_as_departures():
    changed = {"games": {"exclude": ["Pong"]}, "pretrain": {"eps": 1}, "data": {"origin": {"Breakout": "teacher"}}}
    found = atc_departures(load_settings(ROOT, {"scale": "paper", "offline_bc": {"lr": 1}, **changed}))
    assert set(found) == {"games.exclude", "pretrain.eps", "data.origin.Breakout"}


@pytest.mark.slow
def test_an_edit_to_an_objective_of_this_study_alone_outdates_its_figures(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text((ROOT / "examples" / "time_order.py").read_text())
    settings = {"method_settings": {"mine": {"objective": str(file)}}, "atc_study": {"objectives": ["mine"]}}

    def receipts():
        return Receipts(workflow(tmp_path, **settings).reports_of("atc"))

    receipts().write(SCORES)
    assert receipts().is_current(SCORES)
    file.write_text(file.read_text() + "\nCHANGED = True\n")
    assert not receipts().is_current(SCORES)


def test_it_is_planned_only_for_a_file_of_its_own_and_once(tmp_path, monkeypatch):
    planned, plan = [], STUDIES["atc"]
    monkeypatch.setitem(STUDIES._imported, "atc", lambda settings: planned.append(plan(settings)) or planned[-1])
    flow = workflow(tmp_path)
    for job in flow.study.jobs.values():
        flow.checks(flow.job(job.path))
    assert planned == []
    for run in plan(flow.settings).runs:
        flow.checks(flow.job(run.job.path))
    assert len(planned) == 1


def test_only_what_needs_data_waits_for_a_source(tmp_path):
    flow = workflow(tmp_path, data={"origin": {"Pong": "download"}})
    assert flow.source_checks("all") == []
    (gate,) = flow.source_checks("atc")
    assert '"Pong"' in flow.probe_command("atc")
    for job in flow.reports_of("atc").study.jobs.values():
        assert (gate in flow.checks(job)) == (job.rule in ("pretrain", "download"))


def test_attention_and_intervals_by_hand():
    features = np.log(np.array([[[1, 2, 4]], [[1, 1 / 2, 1 / 4]]]))
    assert attention(features).tolist() == [pytest.approx([0, 1 / 3, 1])]
    assert not attention(np.ones((2, 3, 3))).any()
    # One resample in 27 is the lowest score three times, and that is more than 2.5%.
    assert mean_interval(np.array([[1.0, 2, 6]])).tolist() == [[1], [6]]


@pytest.mark.parametrize(("name", "shape"), [("atc_cnn", (64, 9, 9)), ("resnet18_half", (128, 11, 11))])
def test_local_features_are_the_last_larger_map(name, shape):
    backbone, images = build_backbone(name, OBSERVATIONS), torch.rand(1, 4, 84, 84)
    local, final = local_and_final(backbone, images)
    assert local.shape[1:] == shape
    assert local.min() == 0
    assert torch.equal(final, backbone(images))


def cross_entropy(scores, right):
    return -torch.stack(scores).double().log_softmax(0)[right].item()


def contrasted(head, code):
    first, _, second = head.predictor
    return head.bilinear.weight @ (code + second(first(code).relu()))


def test_residual_atc(slices):  # noqa: F811
    case = Case("atc_residual", slices)
    objective, batch = case.objective, case.batch

    def image(row, step, role):
        shifted = batch.random.uniform((role, step, "augmented"), 1, 1, 1)[row] < 0.1
        return (batch.view(step, (role, step)) if shifted else batch.stack(step) / 255)[row : row + 1]

    pairs = [(row, step) for row in ROWS for step in range(2)]
    keys = [objective.average(image(row, step + 3, "positive"))[0] for row, step in pairs]
    queries = [contrasted(objective.contraster, objective.encoder(image(*pair, "anchor"))[0]) for pair in pairs]
    losses = [cross_entropy([query @ key for key in keys], number) for number, query in enumerate(queries)]
    assert case.losses == pytest.approx(np.reshape(losses, (-1, 2)).mean(1), rel=1e-3, abs=0.05)


def test_st_dim(slices):  # noqa: F811
    case = Case("st_dim", slices)
    objective, now, later = case.objective, case.batch.stack(0) / 255, case.batch.stack(3) / 255
    places, keys = objective.backbone[:7](now).flatten(2), objective.average[:7](later).flatten(2)
    codes = objective.compressor(objective.backbone(now))
    for row in ROWS:
        overall = contrasted(objective.from_code, codes[row])
        total = sum(
            cross_entropy([query @ key[:, place] for key in keys], row)
            for place in range(121)
            for query in (overall, contrasted(objective.from_place, places[row, :, place]))
        )
        assert case.losses[row] == pytest.approx(total / 121, rel=1e-3)


def test_temporal_vae(slices):  # noqa: F811
    case = Case("vae_t", slices)
    objective, batch = case.objective, case.batch
    for row in ROWS:
        code = objective.encoder(batch.stack(0)[row : row + 1] / 255)[0]
        mean, log_variance = objective.posterior(torch.cat([code, *torch.eye(18)[case.actions[row]]])).chunk(2)
        posterior = torch.distributions.Normal(mean, (log_variance / 2).exp())
        logits = objective.decoder((mean + posterior.scale * batch.random.normal("latent", 64)[row])[None])[0]
        pixels = torch.distributions.Bernoulli(logits=logits, validate_args=False)
        divergence = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1)).sum()
        expected = -pixels.log_prob(batch.stack(3)[row] / 255).sum() / 4 + 0.1 * divergence
        assert case.losses[row] == pytest.approx(expected.item(), rel=1e-3)


def test_inverse(slices):  # noqa: F811
    case = Case("inverse", slices)
    ends = [case.objective.backbone(case.batch.view(step, ("end", step))).flatten(1) for step in (0, 1)]
    for row, logits in enumerate(case.objective.head(torch.cat(ends, 1))):
        policy = torch.distributions.Categorical(logits=logits[: case.counts[row]])
        expected = -policy.log_prob(torch.tensor(case.actions[row][0])) - 0.01 * policy.entropy()
        assert case.losses[row] == pytest.approx(expected.item(), rel=1e-3, abs=1e-3)


def test_pixel_control(slices):  # noqa: F811
    case = Case("pixel_control", slices)
    returns = case.objective.targets(case.batch)["returns"]
    for row, maps in enumerate(case.objective.network(case.batch.stack(0) / 255)):
        values = maps[0] + maps[1 + case.actions[row][0]] - maps[1 : 1 + case.counts[row]].mean(0)
        assert case.losses[row] == pytest.approx(0.5 * ((values - returns[row]) ** 2).sum().item(), rel=1e-3)
    frames = case.batch.frames[0, 3:].double()
    cell = frames[:, 2 + 4 * 7 : 2 + 4 * 8, 2:82].diff(dim=0).abs().view(4, 4, 20, 4).mean((1, 3)) / 255
    assert returns[:, 7].any()
    assert returns[0, 7].tolist() == pytest.approx(sum(0.9**t * cell[t] for t in range(4)).tolist(), abs=1e-6)


def test_pixel_returns_stop_at_the_end_of_a_game():
    """Each frame is brighter by 1 than the last."""
    piece = numbered_slice([0] * 6, [""] * 5 + ["ended"]).opened()
    learner = Learner(trial("pixel_control"), [piece], cpu())
    batch = learner.batches(learner.cut(learner.sampler, np.arange(6), range(6)), 0, 6, 0.0)[0]
    returns = 255 * learner.objective.targets(batch)["returns"].mean((1, 2))
    assert returns.tolist() == pytest.approx([3.439, 3.439, 2.71, 1.9, 1, 0], abs=1e-4)

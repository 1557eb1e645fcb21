"""Each loss against the paper's equation, written with loops over the objective's own layers."""

import math
from itertools import product

import numpy as np
import pytest
import torch

from atari_pb.objectives.atc_parts import sometimes_shifted
from atari_pb.objectives.base import Targets
from atari_pb.objectives.masking import patches
from atari_pb.suites.atari.games import GAMES
from atari_pb.training.learner import Learner
from tests.models.test_models import plain_projection
from tests.support.studies import cpu, teacher_slice, trial

ROWS = range(6)


@pytest.fixture(scope="module")
def slices():
    """Random play in Breakout loses within the slice, and in both games earns rewards."""
    return [teacher_slice(game, 260, epsilon=1).opened() for game in ("Boxing", "Breakout")]


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


class Case:
    def __init__(self, name, slices, **options):
        spec = trial(name)
        learner = Learner(spec.model_copy(update={"options": spec.options | options}), slices, cpu())
        self.objective = learner.objective
        # So that a copy is not mistaken for its source, and rows differ enough to be told apart.
        for weight in self.objective.parameters():
            weight.add_(torch.randn_like(weight) * 0.2)
        numbers = np.linspace(0, len(learner.sampler) - 1, len(ROWS)).astype(int)
        if name.startswith("cql"):
            every = learner.sampler.gather(np.arange(len(learner.sampler)))
            numbers[1], numbers[2] = np.flatnonzero(every.discount == 0)[0], np.flatnonzero(every.n_step_return)[0]
        self.batch = learner.batches(learner.cut(learner.sampler, numbers, ROWS), 0, len(ROWS), 0.0)[0]
        self.games = self.batch.games.ids.tolist()
        self.counts = [GAMES[learner.sampler.games[game]].actions.count for game in self.games]
        self.actions = self.batch.actions.tolist()
        self.losses = self.objective.loss(self.batch, Targets(learner.targets([self.batch]), self.batch.rows))[
            0
        ].tolist()

    def latents(self, encoder, step, draw=None):
        """g(f(o)) as Appendix B.1 has it, row by row."""
        latents = []
        for image, game in zip(self.batch.view(step, draw), self.games, strict=True):
            pooled = (encoder.backbone(image[None])[0] * encoder.neck.embedding.weight[game]).mean((1, 2))
            normed = (pooled - pooled.mean()) / (pooled.var(correction=0) + 1e-5).sqrt()
            first, _, second, _ = encoder.neck.layers
            latents.append(second(first(normed * encoder.neck.norm.weight + encoder.neck.norm.bias).relu()).relu())
        return latents

    def head(self, head, row, inputs):
        return inputs @ head.weight[self.games[row]] + head.bias[self.games[row], 0]

    def action_loss(self, head, row, inputs, step=0):
        logits = self.head(head, row, inputs).tolist()[: self.counts[row]]
        return minus_log_share(logits[self.actions[row][step]], logits)

    def assert_losses(self, expected):
        assert self.losses == pytest.approx(list(expected), rel=2e-3, abs=2e-4)


def log_sum_exp(values):
    return max(values) + math.log(sum(math.exp(value - max(values)) for value in values))


def minus_log_share(positive, candidates):
    return log_sum_exp(list(map(float, candidates))) - float(positive)


@pytest.mark.parametrize(
    ("name", "step", "draw"), [("curl", 0, "second view"), ("atc", 3, "future"), ("r3m", 3, "future")]
)
def test_contrastive_losses(slices, name, step, draw):
    case = Case(name, slices)
    model = case.objective
    y = [case.head(model.predictor, b, q) for b, q in enumerate(case.latents(model.encoder, 0))]
    q = case.latents(model.average, step, draw)
    hard = [[far] for far in case.latents(model.average, 6)] if name == "r3m" else [[] for _ in ROWS]
    case.assert_losses(minus_log_share(y[b] @ q[b], [y[b] @ other for other in q + hard[b]]) for b in ROWS)


def test_bc(slices):
    case = Case("bc", slices)
    case.assert_losses(
        case.action_loss(case.objective.head, b, q) for b, q in enumerate(case.latents(case.objective.encoder, 0))
    )


def test_idm(slices):
    case = Case("idm", slices)
    now, later = (case.latents(case.objective.encoder, step) for step in (0, 1))
    case.assert_losses(case.action_loss(case.objective.head, b, torch.cat([now[b], later[b]])) for b in ROWS)


def test_acro(slices):
    case = Case("acro", slices)
    model, gaps = case.objective, (1 + case.batch.random.integers("gap", 5)).tolist()
    now, later = case.latents(model.encoder, 0), {k: case.latents(model.encoder, k, "by row") for k in range(1, 6)}
    assert len(set(gaps)) > 1
    case.assert_losses(
        case.action_loss(model.head, b, model.hidden[0](torch.cat([now[b], later[k][b]])).relu())
        for b, k in enumerate(gaps)
    )


def test_episode_contrast(slices):
    case = Case("episode_contrast", slices, future=3)
    model, steps = case.objective, (0, 3, 6, 9)

    def loss(b):
        images = [sometimes_shifted(case.batch, step, 0.5, "stack")[b, None] for step in steps]
        codes = [model.compressor(model.backbone(image))[0] for image in images]
        codes = [code - sum(codes) / 4 for code in codes]
        for i in range(3):
            y = model.predictor.weight @ codes[i]
            logits = {j: y @ code / (y.norm() * code.norm()) / 0.3 for j, code in enumerate(codes) if j != i}
            yield minus_log_share(logits[i + 1], logits.values()) / 3

    case.assert_losses(sum(loss(b)) for b in ROWS)


def spr_losses(case, starts):
    model, rnn = case.objective, case.objective.dynamics
    q = [case.latents(model.average, k) for k in range(1, 5)]
    for b, state in enumerate(starts):
        total = 0.0
        for k in range(4):
            code = model.action_codes.weight[18 * case.games[b] + case.actions[b][k]]
            state = (rnn.weight_ih @ code + rnn.bias_ih + rnn.weight_hh @ state + rnn.bias_hh).tanh()
            y = case.head(model.predictor, b, state)
            total += minus_log_share(y @ q[k][b], [y @ q[j][c] for j, c in product(range(4), ROWS)])
        yield total / 4


def test_spr(slices):
    case = Case("spr", slices)
    case.assert_losses(spr_losses(case, case.latents(case.objective.encoder, 0)))


def test_spr_idm(slices):
    case = Case("spr_idm", slices)
    q = [case.latents(case.objective.encoder, k, ("online", k)) for k in range(5)]
    case.assert_losses(
        spr
        + sum(case.action_loss(case.objective.inverse, b, torch.cat([q[k][b], q[k + 1][b]]), k) for k in range(4)) / 4
        for b, spr in enumerate(spr_losses(case, q[0]))
    )


def q_outputs(case):
    """Each row's outputs for the game's own actions: now, and from the moving average three steps later."""
    model = case.objective
    pairs = zip(case.latents(model.encoder, 0), case.latents(model.average, 3), strict=True)
    for b, (now, later) in enumerate(pairs):
        outputs = (case.head(model.head, b, now), case.head(model.average_head, b, later))
        now, later = (each.view(18, -1)[: case.counts[b]] for each in outputs)
        yield now, later, case.actions[b][0], case.batch.n_step_return[b].item(), case.batch.discount[b].item()


def test_cql_m(slices):
    case = Case("cql_m", slices)
    case.assert_losses(
        (now[action].item() - reward - discount * later.max().item()) ** 2 + 0.1 * minus_log_share(now[action], now)
        for now, later, action, reward, discount in q_outputs(case)
    )


def test_cql_d(slices):
    case, support, expected = Case("cql_d", slices), np.linspace(-10, 10, 51), []
    for now, later, action, reward, discount in q_outputs(case):
        now, later = now.double().softmax(1).numpy(), later.double().softmax(1).numpy()
        target = plain_projection(max(later, key=lambda each: each @ support), reward, discount, support)
        error = -sum(mass * math.log(probability) for mass, probability in zip(target, now[action], strict=True))
        expected.append(error + 0.1 * minus_log_share(now[action] @ support, now @ support))
    case.assert_losses(expected)


def plain_attention(attention, queries, context, heads=4):
    outputs = []
    for token in queries:
        parts = zip(
            *(
                each.chunk(heads, -1)
                for each in (attention.query(token), attention.key(context), attention.value(context))
            ),
            strict=True,
        )
        outputs.append(attention.output(torch.cat([(k @ q / math.sqrt(len(q))).softmax(0) @ v for q, k, v in parts])))
    return torch.stack(outputs)


def plain_transformer(transformer, tokens, context=None, causal=False):
    for layer in transformer.layers:
        if context is not None:
            tokens = tokens + plain_attention(layer.cross_attention, layer.cross_norm(tokens), context)
        normed = layer.norm(tokens)
        seen = [normed[: place + 1] if causal else normed for place in range(len(tokens))]
        tokens = tokens + torch.cat(
            [plain_attention(layer.attention, [q], s) for q, s in zip(normed, seen, strict=True)]
        )
        tokens = tokens + layer.feed_forward(tokens)
    return transformer.norm(tokens)


def test_dt(slices):
    case = Case("dt", slices)
    model, expected = case.objective, []
    states = [case.latents(model.encoder, k, "sequence") for k in range(8)]
    for b in ROWS:
        tokens = []
        for k in range(8):
            returned = model.return_code(0.01 * case.batch.returns_to_go[b, k : k + 1])
            tokens += [returned, states[k][b], model.action_codes.weight[case.actions[b][k]]]
        outputs = plain_transformer(model.transformer, torch.stack(tokens) + model.positions, causal=True)
        expected.append(sum(case.action_loss(model.head, b, outputs[3 * k + 1], k) for k in range(8)) / 8)
    case.assert_losses(expected)


def test_dt_cannot_see_the_future(slices):
    case = Case("dt", slices)
    before = case.objective.logits(case.batch)
    case.batch.actions[:, 4:] = (case.batch.actions[:, 4:] + 1) % 4
    case.batch.returns_to_go[:, 5:] += 100
    case.batch.frames[:, 8:] = 0  # frame 8 is the newest of step 5
    after = case.objective.logits(case.batch)
    assert torch.equal(before[:, :5], after[:, :5])
    assert not torch.allclose(before[:, 5], after[:, 5])


def plain_encoding(case, b, image, kept):
    coder = case.objective.autoencoder
    features = case.objective.backbone(image[None])[0] * coder.embedding.weight[case.games[b]]
    tokens = [coder.tokeniser(features[:, place // 6, place % 6]) + coder.positions[place] for place in kept]
    first, *others = coder.bridge(plain_transformer(coder.encoder, torch.stack([coder.class_token, *tokens])))
    filled = [others[kept.index(place)] if place in kept else coder.mask_token for place in range(36)]
    return torch.stack([first, *(token + code for token, code in zip(filled, coder.positions, strict=True))])


@pytest.mark.parametrize(("name", "visible"), [("mae", 3), ("siammae", 1)])
def test_masked_autoencoders(slices, name, visible):
    case = Case(name, slices)
    batch, coder, expected = case.batch, case.objective.autoencoder, []
    step = 0 if name == "mae" else 1 + batch.random.integers("gap", 3)
    for b in ROWS:
        kept = batch.random.uniform("mask", 36)[b].argsort()[:visible].tolist()
        context = None if name == "mae" else plain_encoding(case, b, batch.view(0)[b], list(range(36)))
        decoded = plain_transformer(coder.decoder, plain_encoding(case, b, batch.view(step)[b], kept), context)
        picture = torch.empty(4, 84, 84)
        for row, column in product(range(6), range(6)):
            patch = case.head(coder.painter, b, decoded[1 + 6 * row + column]).view(4, 14, 14)
            picture[:, 14 * row : 14 * row + 14, 14 * column : 14 * column + 14] = (
                patch if name == "mae" else patch.sigmoid()
            )
        expected.append((picture - batch.shifted(step)[b]).square().mean().item())
    case.assert_losses(expected)


def test_patches_line_up_with_tokens():
    image = torch.zeros(1, 4, 84, 84)
    image[:, :, 28:42, 56:70] = 1
    features = torch.nn.functional.avg_pool2d(image, 14)
    assert patches(image, 6, 6)[0].mean(1).tolist() == features.flatten(2)[0, 0].tolist()


def test_a_target_shares_its_inputs_shift_and_other_views_do_not(slices):
    batch = Case("siammae", slices).batch
    view, target = batch.view(1), batch.shifted(1)
    torch.testing.assert_close(view / view.sum((1, 2, 3), keepdim=True), target / target.sum((1, 2, 3), keepdim=True))
    assert not torch.equal(target, batch.shifted(1, draw="another"))
    assert torch.equal(batch.stack(torch.tensor([1, 2, 3, 1, 2, 3]))[4], batch.stack(2)[4])


def test_moving_averages_follow_the_schedule(slices):
    with torch.enable_grad():
        learner = Learner(trial("atc"), slices, cpu())
        source, average = (module.backbone[1].weight for module in learner.objective.moving_averages[0])
        before, step = average.zero_().clone(), learner.scheduled_steps // 2
        learner.step(step, learner.read(step))
    torch.testing.assert_close(average, 0.9945 * before + 0.0055 * source, rtol=1e-2, atol=0)

"""Ranges, limits and broken files are refused before any job is planned."""

import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from atari_pb import UserError
from atari_pb.catalogue.methods import BUILT_IN
from atari_pb.cli.config_flags import check_snakemakes_flags
from atari_pb.config import loading, yaml_loader
from atari_pb.config.departures import banner
from atari_pb.config.loading import load_settings, parse_yaml, read_yaml
from atari_pb.config.settings import STUDY_SECTIONS, Settings
from atari_pb.specs.validation import leaves, validated
from atari_pb.study.atc.atari import atc_study
from atari_pb.user_code.signatures import built_in_signature, objective_signature
from tests.support.studies import OBJECTIVES, ONE_RUN, ROOT, Project, cli_error, study

pytestmark = pytest.mark.usefixtures("quick_starts")

SHIPPED = read_yaml(ROOT / "config.yaml")
WEIGHTS = {"alpha", "entropy_weight", "kl_weight", "reward_scale"}


def options(name, **changed):
    kind = built_in_signature(BUILT_IN[name].objective).options
    shipped = {
        key: SHIPPED["method_settings"][name].get(key, field.default) for key, field in kind.model_fields.items()
    }
    return validated(kind, shipped | changed, name).model_dump()


@pytest.mark.parametrize("name", OBJECTIVES)
def test_every_option_of_every_objective_has_a_range(name):
    for key, value in options(name).items():
        wrong = [-1, float("nan"), "much"] + [1e12] * (key not in WEIGHTS)
        wrong += [7] * (isinstance(value, float) and key not in WEIGHTS)
        if isinstance(value, tuple):
            wrong = [[1, -1], [1, 1, 1]] + [[-1, 1], [1, 1e12]] * (key != "support")
        for each in wrong:
            with pytest.raises(UserError, match=f"{name}.{key}"):
                options(name, **{key: each})


@pytest.mark.parametrize(
    ("name", "changed", "accepted"),
    [
        ("mae", {"mask_ratio": 0, "encoder_layers": 0, "mlp_ratio": 0}, True),
        ("mae", {"mask_ratio": 1}, False),
        ("dt", {"heads": 0}, False),
        ("atc", {"future": 0, "keep_rates": [0, 1]}, True),
        ("atc", {"keep_rates": [7, -1]}, False),
        ("inverse", {"future": 0}, False),
        ("r3m", {"future": 5}, True),
        ("r3m", {"future": 6}, False),
        ("siammae", {"future": [2, 2]}, True),
        ("siammae", {"future": [3, 2]}, False),
        ("cql_d", {"atoms": 1}, False),
        ("cql_d", {"support": [1, 1]}, False),
    ],
)
def test_the_edges_of_ranges(name, changed, accepted):
    if accepted:
        assert options(name, **changed).keys() >= changed.keys()
    else:
        with pytest.raises(UserError):
            options(name, **changed)


def test_the_width_must_suit_the_heads_of_just_the_methods_that_run():
    narrow = {"model": {"latent": 30}}
    variants = {"ablations": ["a"], "variants": {"a": {"methods": ["bc"], "overrides": narrow}}}
    assert len(study(**ONE_RUN | variants | {"methods": ["bc", "mae"]}).runs) == 3
    variants["variants"]["a"]["methods"] = ["mae"]
    with pytest.raises(UserError, match=r"model.latent \(30\) .* method_settings.mae.heads \(4\)"):
        study(**ONE_RUN | variants | {"methods": ["mae"]})
    three = {"objectives": ["dt"], "overrides": {"method_settings": {"dt": {"heads": 3}}}}
    with pytest.raises(UserError, match=r"dt.heads \(3\)"):
        atc_study(load_settings(ROOT, {"scale": "test", "atc_study": three}))


def test_overrides_are_checked_and_named():
    wrong = {"overrides": {"method_settings": {"mae": {"mask_ratio": 7}}}}
    with pytest.raises(UserError, match=r"In variants.1m.overrides: method_settings.mae.mask_ratio is 7"):
        load_settings(ROOT, {"variants": {"1m": wrong}})
    with pytest.raises(UserError, match=r"In atc_study.overrides: method_settings.mae.mask_ratio is 7"):
        load_settings(ROOT, {"atc_study": wrong})
    clashing = {"unused": {"methods": ["bc"], "overrides": {"online_rl": {"learning_starts": 20_000}}}}
    assert "unused" in load_settings(ROOT, {"scale": "test", "variants": clashing}).variants


OWN = """
import typing as t
from typing import Annotated, Literal
from pydantic import Field
from atari_pb.specs import fields
from atari_pb.specs.fields import Pair, Share as Chance, above
from atari_pb.objectives import Objective
from decimal import Decimal as Count

MOST = 9
Rate = Annotated[float, Field(gt=0, le=MOST, description="x"), "a note"]

class Mine(Objective):
    def __init__(self, parts, *, a: Rate = 0.5, b: Literal["l1", 2] = "l1", c: Pair[Chance] = (0, 1),
                 d: fields.Count | None = None, e: t.Annotated[int, Field(multiple_of=2)] = 2,
                 f: Annotated[int, above("e")] = 3, g: Count = 1, h: t.Optional[float] = None): ...
"""


@pytest.mark.slow
def test_a_users_objective_states_ranges_too(tmp_path):
    (tmp_path / "mine.py").write_text(OWN)
    kind = objective_signature(tmp_path / "mine.py").options
    for key, value in [("a", 0), ("a", 10), ("b", "l2"), ("c", [0, 2]), ("d", 0), ("e", 3), ("f", 2)]:
        with pytest.raises(UserError, match=f"^mine.{key}"):
            validated(kind, {key: value}, "mine")
    typed = {"a": "3e-4", "b": "2", "c": "0, 0.5", "d": "null", "g": -1}
    assert validated(kind, typed).model_dump(exclude_defaults=True) == {"a": 3e-4, "b": 2, "c": (0, 0.5), "g": -1}
    # These went into names as they were typed before any range was read.
    assert repr(validated(kind, {"a": 1, "h": 1}).model_dump(exclude_defaults=True)) == "{'a': 1, 'h': 1}"
    (tmp_path / "mine.py").write_text(OWN.replace("MOST = 9", "MOST = 4 + 6"))
    assert validated(objective_signature(tmp_path / "mine.py").options, {"a": 10}).a == 10
    (tmp_path / "mine.py").write_text(OWN.replace("MOST = 9", "MOST = compute()"))
    with pytest.raises(UserError, match=r"mine.py cannot be run: NameError: name 'compute'"):
        objective_signature(tmp_path / "mine.py")


def with_leaf(values, key, value):
    first, _, rest = key.partition(".")
    return values | {first: with_leaf(values[first], rest, value) if rest else value}


def test_no_count_may_be_a_trillion():
    typed = load_settings(ROOT, {"scale": "paper"}).model_dump()
    unchecked = ("method_settings.", "variants.", "expert.rainbow.")  # until they are applied
    unchecked += tuple(f"{study}.overrides." for study in ("atc_study", *STUDY_SECTIONS))
    counts = [key for key, value in leaves(typed).items() if type(value) is int and not key.startswith(unchecked)]
    assert len(counts) > 50
    for key in (*counts, "pretrain.epochs", "offline_bc.epochs", "online_rl.updates_per_step", "pretrain.runs"):
        with pytest.raises(UserError, match=f"{key}.*less than or equal to 1"):
            validated(Settings, with_leaf(typed, key, 1e12))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"method_settings": {"bc": {"sweep": {key: [*range(1, 101)] for key in ("lr", "eps", "epochs")}}}}, "2,000"),
        ({"seeds": [*range(10_001)]}, "up to 10,000 items"),
        ({"seeds": [*range(100)], "pretrain": {"seeds": [*range(100)]}}, "runs, and the limit is 2,000,000"),
        ({"pretrain": {"runs": [*range(4, 1000)], "checkpoints": [*range(1000)]}}, "slices, and the limit"),
        ({"variants": {"1m": {"overrides": {"pretrain": {"seeds": [*range(10_000)]}}}}}, "runs, and the limit"),
        ({"atc_study": {"overrides": {"pretrain": {"seeds": [*range(10_000)]}}}}, "runs, and the limit"),
        ({"online_ppo": {"steps": 1e10, "environments": 2}}, "iterations"),
        (
            {"method_settings": {f"m{n}": {"like": f"m{n + 1}"} for n in range(1500)} | {"m1500": {"like": "bc"}}},
            "chain",
        ),
    ],
)
def test_a_study_past_a_limit_is_refused_before_it_is_planned(overrides, message):
    with pytest.raises(UserError, match=message) as raised:
        load_settings(ROOT, {"scale": "paper", **overrides})
    assert len(str(raised.value)) < 250


def test_a_hundred_times_the_paper_is_accepted():
    more = {"seeds": [*range(299), 10**12], "online_ppo": {"steps": 25e8}, "model": {"hidden": 102_400}}
    more["pretrain"] = {"rows": 1e6, "epochs": 1e4, "batch_size": 51_200, "checkpoints": [*range(1000)]}
    assert len(load_settings(ROOT, {"scale": "paper", **more}).seeds) == 300


def test_the_banner_says_what_a_lone_number_of_seeds_means():
    def said(seeds):
        return banner(load_settings(ROOT, {"seeds": seeds}), {"seeds": seeds})

    assert "`seeds: 3` means one seed, whose number is 3. For 3 seeds, list them: [0, 1, 2]." in said(3)
    assert "one seed" not in said([3])


def laughs(form):
    return "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {form.replace('@', f'*a{n}')}\n" for n in range(30))


BROKEN = [
    ("seeds: [0]\npretrain:\n", "line 2: pretrain is empty"),
    ("method_settings:\n  bc: {}\n  atc:\n", "line 3: method_settings.atc is empty"),
    ("variants:\n  1m:\n    overrides:\n      model:\n", "line 4: In variants.1m.overrides: model is empty"),
    ("method_settings:\n  mae:\n    heads: 4\n    mask_ratio: 7\n", "line 4: method_settings.mae.mask_ratio is 7"),
    (
        "play: {episodes: 1\nseeds: [0]\n",
        "line 2: expected ',' or '}', but got ':' (while parsing a flow mapping from line 1",
    ),
    ("seeds:\xa0[0]\nplay: {}\n", "line 2: mapping values are not allowed here. Line 1 has a tab or a no-break space"),
    ("seeds: [0]\nscale: 2024-13-01\n", "line 2: '2024-13-01' is not a valid timestamp"),
    ("seeds: [0]\nscale: \x07\n", "line 2: unacceptable character"),
    ("seeds: [0]\nplay: &a {b: *a}\n", "line 2: *a is inside its own anchor"),
    ("seeds: " + "[" * 5000 + "]" * 5000, "line 1: the settings are nested more than 32 deep"),
    (laughs("[@]") + "b: [[[*a30]]]", "line 31: the settings are nested more than 32 deep"),
    (laughs("{a: @, b: @, c: @, d: @}"), "line 9: the settings exceed 200,000 characters"),
    (laughs("{<<: [@, @, @, @]}"), "line 9: the settings exceed 200,000 characters"),
]


@pytest.mark.parametrize(("text", "message"), BROKEN, ids=range(len(BROKEN)))
@pytest.mark.slow
def test_a_broken_file_is_named_with_its_line(tmp_path, text, message):
    (tmp_path / "scales").mkdir()
    (tmp_path / "config.yaml").symlink_to(ROOT / "config.yaml")
    (file := tmp_path / "scales" / "mine.yaml").write_text(text)
    assert cli_error("plan", "--configfile", file).startswith(f"error: {file}, {message}")
    with pytest.raises(UserError) as raised:
        load_settings(tmp_path, {"scale": "mine"})
    assert str(raised.value).startswith(f"{file}, {message}")


def test_a_mistake_is_laid_at_the_layer_that_made_it(tmp_path):
    text = (ROOT / "config.yaml").read_text().replace("  shift: 4\n  intensity: 0.05\n", "")
    (tmp_path / "config.yaml").write_text(text)
    line = text.splitlines().index("augmentation:") + 1
    with pytest.raises(UserError, match=f"config.yaml, line {line}: augmentation is empty"):
        load_settings(tmp_path, {"scale": "paper"})
    (tmp_path / "a.yaml").write_text("play: {episodes: 2}")
    refusal = cli_error("plan", "--configfile", tmp_path / "a.yaml", "--config", "play={episodes: 0}")
    assert refusal.startswith("error: play.episodes is 0")


def test_ordinary_anchors_stay():
    text = "a: &a {x: 1, y: 2}\nb: &b {<<: *a, y: 3}\nc: {<<: *b, z: *a}"
    assert parse_yaml(text, "")["c"] == {"x": 1, "y": 3, "z": {"x": 1, "y": 2}}


@given(st.lists(st.lists(st.integers(0, 99), min_size=1, max_size=3), max_size=5), st.integers(2, 60))
def test_aliases_count_as_if_they_were_written_out(picks, longest):
    nested = [[1]]
    for chosen in picks:
        nested.append([nested[pick % len(nested)] for pick in chosen])
    written_out = repr(nested)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(yaml_loader, "LONGEST", longest)
        patch.setattr(loading, "_parsed", loading._parsed.__wrapped__)  # its cache assumes a fixed limit
        if written_out.count("[") + 2 * written_out.count("1") <= longest:
            assert parse_yaml(yaml.safe_dump(nested), "") == nested
        else:
            with pytest.raises(UserError, match="characters"):
                parse_yaml(yaml.safe_dump(nested), "")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--configfile", "wide.yaml"], "only as UTF-8"),
        (["--configfile=nowhere.yaml"], "nowhere.yaml: No such file"),
        (["--config", "pretrain.lr=3"], "write 'pretrain={lr: 3}'"),
        (["--config", "scale=test", "encoders"], "Put targets before --config"),
    ],
)
def test_flags_that_would_crash_snakemake_are_refused(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wide.yaml").write_text("seeds: [1]", encoding="utf-16")
    monkeypatch.setattr(sys, "argv", ["snakemake", "-c4", *flags, "-n"])
    with pytest.raises(SystemExit, match=message):
        check_snakemakes_flags()


@pytest.mark.parametrize("case", [0, 11])
@pytest.mark.slow
def test_snakemake_says_the_same(tmp_path, case):
    project, (text, message) = Project(tmp_path), BROKEN[case]
    command = project.command("-n")
    (tmp_path / "overrides.yaml").write_text(text)
    project.command = lambda: command
    result = project.attempt()
    assert result.returncode == 1
    assert f"overrides.yaml, {message}" in result.stdout.splitlines()[-1]
    assert "Traceback" not in result.stdout

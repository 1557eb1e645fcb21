"""Three seeds of offline BC on the frozen ResNet-50, with fresh and with reused views, on two cores.

Evaluation is left out. Peak memory is measured on `small_cnn`, with `compute.cache_memory_gb: 0.1`.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from torch import nn

from atari_pb.data.slice_file import Slice
from atari_pb.models.backbones import seeded_backbone
from atari_pb.scenarios.loop import train_together
from atari_pb.scenarios.offline_bc import OFFLINE_BC, CloningSpec
from atari_pb.specs.site import Compute
from atari_pb.study.study import Study
from atari_pb.suites.atari.games import OBSERVATIONS
from atari_pb.training.workspace import Workspace
from benchmarks.finetuning import spec_of
from benchmarks.inputs import paper_settings, random_play
from benchmarks.measuring import cores, in_new_process, megabytes, side_by_side
from benchmarks.table import Row

GAME, ROWS, EPOCHS, CACHE_GB = "Seaquest", 128, 8, 0.1


def three_seeds(backbone: str, rows: int, copies: int = 1, **settings: Any) -> None:
    one_game = {"methods": ["random"], "games": {"finetune": [GAME]}, "scenarios": ["offline_bc"], "ablations": []}
    study = Study(paper_settings(**one_game, offline_bc={"epochs": EPOCHS, "batch_size": ROWS} | settings))
    specs = [run.job.spec for run in study.runs if isinstance(run.job.spec, CloningSpec)]
    network, slices = seeded_backbone(backbone, OBSERVATIONS, 0), [random_play(GAME, rows).opened()] * copies
    _train(specs, network, slices, together=OFFLINE_BC.shares_work(specs[0]))


def _train(specs: Sequence[CloningSpec], network: nn.Module, slices: Sequence[Slice], together: bool) -> None:
    place = Workspace(Compute(device="cpu", cache_memory_gb=CACHE_GB, unpack_gb=0))
    for group in [specs] if together else [[spec] for spec in specs]:
        trainers = [OFFLINE_BC.trainer(spec, network, slices, place) for spec in group]
        train_together(trainers, [place.resume()] * len(group), [place.tensorboard] * len(group))


def peak_megabytes(copies: int) -> float:
    three_seeds("small_cnn", 2000, copies, shared_views=True, epochs=0.05)
    return megabytes("VmHWM")


def peak_with_runs(runs: int) -> float:
    """Each run has views of its own."""
    spec = spec_of("offline_bc", cached_views=1, epochs=0.1, batch_size=64)
    model = spec.model.model_copy(update={"backbone": "small_cnn", "hidden": 256, "latent": 128})
    specs = [spec.model_copy(update={"seed": seed, "model": model}) for seed in range(runs)]
    _train(specs, seeded_backbone("small_cnn", OBSERVATIONS, 0), [random_play(GAME, 2000).opened()], together=True)
    return megabytes("VmHWM")


def runs_row() -> Row:
    usual, tenfold = (in_new_process(peak_with_runs, runs) for runs in (3, 30))
    return Row("memory, 30 grouped runs", f"{tenfold:,.0f} MB", f"3 runs: {usual:,.0f} MB")


def measure() -> Iterator[Row]:
    quick = OFFLINE_BC.settings_in(paper_settings(scale="quick"))
    shared: dict[str, Any] = {"shared_views": True}
    settings = [{}, shared, {"shared_views": quick.shared_views, "view_epochs": quick.view_epochs}]
    random_play(GAME, ROWS)
    with cores(2):
        works = (partial(three_seeds, "resnet50", ROWS, **each) for each in settings)
        fresh, *others = side_by_side(*works, rounds=1, warm_up=False)
    for name, taken in zip(("`shared_views`", "`quick`'s view settings"), others, strict=True):
        yield Row(f"BC on {ROWS} transitions, {name}", f"{taken:.1f} s", f"{fresh:.1f} s", fresh / taken)
    usual, tenfold = (in_new_process(peak_megabytes, copies) for copies in (3, 30))
    yield Row("memory, 1.1 GB of views", f"{tenfold:,.0f} MB", f"a tenth: {usual:,.0f} MB")
    yield runs_row()

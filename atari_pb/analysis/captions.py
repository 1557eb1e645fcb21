"""What each figure and table shows."""

from atari_pb.scenarios import SCENARIOS
from atari_pb.specs.task import DISTRIBUTIONS
from atari_pb.study.outputs import DATA_SIZE, OPTIMALITY, PER_GAME_TABLES

_EIGENCAM = "Eigen-CAM of each frozen backbone's last feature map, on a frame from the emulator."
_CAPTIONS = {
    "fig2": "Figure 2. Offline BC by the type of data that pre-training used.",
    "fig4": "Figure 4. Every method after fine-tuning, by scenario and distribution.",
    "fig5": f"Figure 5. {_EIGENCAM} One method of each data type.",
    "fig6": "Figure 6. Pre-training on data from weaker and stronger play.",
    "fig7": "Figure 7. Pre-training on less and on more data.",
    "fig8": "Figure 8. A smaller backbone beside the main one.",
    "fig9": "Figure 9. Fine-tuning in another mode of a pre-training game.",
    "fig10": "Figure 10. The masked objectives beside their contrastive rivals, by the size of a game's objects.",
    "fig11": f"Figure 11. {_EIGENCAM} Two ID games.",
    "fig12": f"Figure 12. {_EIGENCAM} Two Near-OOD games.",
    "profiles": "Performance profiles: the share of runs above each normalised score.",
    "improvement": "Probability of improvement: how often one method's run beats another's in the same game.",
    "curves": "Learning curves of fine-tuning.",
    "contact_sheet": "Frames from each game's data.",
    "beside_paper": "These scores beside the paper's methods, on the same games.",
    "correlation": "Correlation between the methods' IQMs in offline BC and in online RL (observation O4).",
    "reproduction": "This run's IQMs beside those that the paper prints.",
    "observations": "The paper's observations, judged by this run.",
    "cut_off": "Episodes that were cut off at the step limit.",
    "normalisers": "Each game's normalisers. Those that mislead come first.",
    "robust_summary": "Aggregates with and without the games whose normalisers mislead.",
    "pretraining": "Each encoder at the end of pre-training.",
    "data": "The slices that were trained on.",
    "compute": "Time spent, by stage and device.",
    "hyperparameters": "The settings. A method's own override those of pretrain.",
    "departures": "Where this run's settings differ from the paper's.",
    "probes": "Held-out linear probes on each frozen encoder.",
    "summary": "Aggregates of every method.",
}
_VARIED = {
    OPTIMALITY: ", by data optimality",
    DATA_SIZE: ", by data size",
    ("resnet18",): ", with the smaller backbone",
}


def caption(name: str) -> str:
    if name in PER_GAME_TABLES:
        table = PER_GAME_TABLES[name]
        assert table.scenarios and table.distributions and table.variants
        shown = f"{SCENARIOS[table.scenarios[0]].label} in {DISTRIBUTIONS[table.distributions[0]]} games"
        return f"Table {name.removeprefix('table')}. Mean scores of {shown}{_VARIED.get(table.variants, '')}."
    if name.startswith("variant_"):
        return f"The variant {name.removeprefix('variant_')} beside the main study."
    return _CAPTIONS[name]

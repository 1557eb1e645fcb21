"""Each method against the untrained encoder, or against the best method if the untrained one was not run."""

from atari_pb.report.drawing.table import Table
from atari_pb.report.findings import TITLES
from atari_pb.report.results import Results
from atari_pb.report.versus import NO_VERDICT, RULE, versus
from atari_pb.scenarios import SCENARIOS

_HEADINGS = {
    "scenario": "Scenario", "distribution": "Games", "method": "Method", "difference": "Difference", "low": "95% low",
    "high": "95% high", "probability_of_improvement": "P(improvement)", "probability_low": "P low",
    "probability_high": "P high", "verdict": "Verdict", "seeds_needed": "Seeds needed",
    "pretrain_seeds_needed": "Or pre-trainings",
}  # fmt: skip


def draw(results: Results) -> Table:
    names, means = results.method_names(), results.summary.groupby("method")["iqm"].mean().fillna(-1e9)
    rival = "random" if "random" in names else str(means.idxmax())
    found = versus(results, names, rival).sort_values("scenario", kind="stable")[list(_HEADINGS)]
    rows = [
        [SCENARIOS[scenario].label, TITLES[distribution], results.methods[name].label, *rest]
        for scenario, distribution, name, *rest in found.itertuples(index=False)
    ]
    needed = "The last two columns give the fine-tuning or pre-training seeds needed for 80% power, if undecided."
    rule = f"{RULE} {NO_VERDICT}" if (found["verdict"] == "too few games").any() else RULE
    note = f"The rival is {results.methods[rival].label}. {rule} {needed} {results.footnote()}"
    return Table(list(_HEADINGS.values()), rows, note)

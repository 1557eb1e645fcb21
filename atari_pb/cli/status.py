"""`atari-pb status`: show which jobs are done, running, failed and waiting."""

from argparse import Namespace
from collections import Counter

from atari_pb.cli.config_flags import overrides_from, settings_from, started_settings
from atari_pb.errors import unknown_name
from atari_pb.report.output import PAGE
from atari_pb.report.receipts import Receipts
from atari_pb.report.reports import Reports
from atari_pb.scheduling.job_logs import listed
from atari_pb.scheduling.status import STATES, Status
from atari_pb.study.study import BENCHMARK, STUDIES

_MOST_RUNNING_SHOWN = 30


def _next_step(reports: Reports, status: Status) -> str:
    if status.details("running"):
        return "`atari-pb report` reports on what is finished."
    if any(counts["done"] < counts.total() for counts in status.counts.values()):
        return "No job is running. On a cluster some may be queued; otherwise the same snakemake command resumes."
    if Receipts(reports).is_current(PAGE):
        return f"Every run is finished. The report is {reports.folder / 'report.html'}"
    return f"Every run is finished. `snakemake {reports.study.name}`, with the same settings, draws what is outdated."


def _print(name: str, status: Status) -> None:
    total = sum(status.counts.values(), Counter[str]())
    print(f"{name} at scale {status.scale} has {total['done']:,} of {total.total():,} jobs done.\n")
    print(f"{'':<16}" + "".join(f"{state:>9}" for state in STATES))
    for rule, counts in status.counts.items():
        print(f"{rule:<16}" + "".join(f"{counts[state]:>9,}" for state in STATES))
    if running := status.details("running"):
        print("\nRunning:")
        for log, detail in list(running.items())[:_MOST_RUNNING_SHOWN]:
            print(f"{log.relative_to(status.logs).with_suffix('')}: {detail}")
        if len(running) > _MOST_RUNNING_SHOWN:
            print(f"and {len(running) - _MOST_RUNNING_SHOWN:,} more")
    if failed := status.details("failed"):
        print(f"\nFailed at their last attempt:\n{listed(failed)}")
    if stopped := status.details("stopped"):
        print(f"\nStopped, with their state saved, and counted as waiting: {len(stopped):,}.")


def main(options: Namespace) -> None:
    if options.study not in STUDIES:
        raise unknown_name("study", options.study, STUDIES)
    unspecified = options.study == BENCHMARK and overrides_from(options).keys() <= {"paths"}
    if unspecified and (call := Status.of_call(settings_from(options).paths.results.expanduser())):
        _print("The last call of evaluate or pretrain", call)
        if not call.details("running"):
            print("\nNo job is running. If the call has ended, repeat it to resume.")
        return
    settings, warnings = started_settings(options)
    reports = Reports(STUDIES[options.study](settings))
    for warning in warnings:
        print(f"warning: {warning}")
    status = Status.of_study(reports.study)
    _print("The study" if options.study == BENCHMARK else f"The study {options.study}", status)
    print(f"\n{_next_step(reports, status)}")

"""Score an open-data demonstrator from the episodes in its action logs."""

from atari_pb.scenarios.open_data import LoggedScoreSpec
from atari_pb.scenarios.open_data.starts import logged_segments
from atari_pb.scenarios.run_file import write_run
from atari_pb.scripts.job import Invocation


def main(job: Invocation) -> None:
    spec = job.spec(LoggedScoreSpec)
    logs = [job.action_log(file) for file in spec.logs]
    episodes = [
        episode
        for log in logs
        for episode in (
            logged_segments(log, *spec.segments) if spec.segments else log.episodes(spec.emulator.max_steps)
        )
    ]
    write_run(job.output, episodes, settings=job.settings, rom_sha256=logs[0].rom_sha256)

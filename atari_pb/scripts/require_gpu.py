"""Print what training would cost on this machine's CPU, and fail."""

from atari_pb.config.active_settings import settings_in
from atari_pb.cost.plan import describe
from atari_pb.errors import UserError
from atari_pb.scripts.job import Invocation
from atari_pb.study.study import Study


def main(job: Invocation) -> None:
    settings = settings_in(job.settings)
    print(describe(Study(settings), [job.extras.study]), flush=True)
    raise UserError(
        f"Scale {settings.scale} needs a GPU, and none is in use here, so nothing was trained. "
        "To train on the CPU anyway, add to --config: 'jobs={needs_gpu: false}'"
    )

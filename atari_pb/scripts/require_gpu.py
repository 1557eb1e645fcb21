"""Say what training would cost on this machine's CPU, and fail."""

import sys

from atari_pb.analysis.plan import describe
from atari_pb.errors import UserError, exit_on_user_error
from atari_pb.study.active_settings import settings_from_json
from atari_pb.study.reports import Reports
from atari_pb.study.study import Study


def main() -> None:
    with exit_on_user_error():
        settings = settings_from_json(sys.argv[1])
        print(describe(Reports(Study(settings)), sys.argv[2:]), flush=True)
        raise UserError(
            f"Scale {settings.scale} needs a GPU, and none is in use here, so nothing was trained. "
            "To train on the CPU anyway, add to --config: 'jobs={needs_gpu: false}'"
        )


if __name__ == "__main__":
    main()

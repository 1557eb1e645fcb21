"""Store the settings, and remove the figures and tables of other settings."""

import json
import sys
from pathlib import Path

from atari_pb.errors import exit_on_user_error
from atari_pb.files import write_json


def main(path: str, settings: str, *outdated: str) -> None:
    for name in outdated:
        Path(name).unlink(missing_ok=True)
    write_json(Path(path), json.loads(settings))


if __name__ == "__main__":
    with exit_on_user_error():
        main(*sys.argv[1:])

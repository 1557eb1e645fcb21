"""Store the settings that the figures and tables follow."""

import json
import sys
from pathlib import Path

from atari_pb.errors import exit_on_user_error
from atari_pb.files import write_json


def main() -> None:
    with exit_on_user_error():
        write_json(Path(sys.argv[1]), json.loads(sys.argv[2]))


if __name__ == "__main__":
    main()

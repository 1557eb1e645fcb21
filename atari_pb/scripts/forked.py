"""`python -IS forked.py MODULE ARGUMENTS` is `python -m MODULE ARGUMENTS`, run by the fork server if there is one.

This client represents the job until the job ends: it forwards signals, and exits with the job's status.
"""

import json
import os
import signal
import socket
import sys

if __name__ == "__main__":
    server = socket.socket(socket.AF_UNIX)
    try:
        server.connect(os.environ["ATARI_PB_FORK_SERVER"])
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(json.dumps([os.getcwd(), dict(os.environ), sys.argv[1:]]).encode() + b"\n")  # noqa: PTH109
        answers = server.makefile()
        job = int(answers.readline())
    except (KeyError, OSError, ValueError):
        os.execv(sys.executable, [sys.executable, "-m", *sys.argv[1:]])
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: os.kill(job, number))
    status = int(answers.readline() or 1)
    sys.exit(128 - status if status < 0 else status)

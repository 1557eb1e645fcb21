"""`python watchdog.py FOLDER`: once its input closes, end the engines whose config is in that folder, and remove it.

An engine would otherwise wait for ever for a process that was killed.
"""

import shutil
import sys
import time
from contextlib import suppress

import psutil

if __name__ == "__main__":
    folder = sys.argv[1]
    sys.stdin.read()
    time.sleep(0.2)  # for an engine that was just being started
    for process in psutil.process_iter(["name", "cmdline"]):
        words = process.info["cmdline"] or ()
        if process.info["name"] == "vizdoom" and any(word.startswith(f"{folder}/") for word in words):
            with suppress(psutil.Error):
                process.kill()
    shutil.rmtree(folder, ignore_errors=True)

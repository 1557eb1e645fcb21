"""From settings to the jobs and files that follow from them. Loads no torch."""

import inspect
import os
import shlex
import sys

# Today's rules come here through `atari_pb.workflow`. An older release's import this package themselves.
_importer = inspect.currentframe().f_back  # type: ignore[union-attr]
while _importer and "importlib" in _importer.f_code.co_filename:
    _importer = _importer.f_back
if _importer and hasattr(_workflow := _importer.f_globals.get("workflow"), "basedir"):
    _folder = shlex.quote(os.path.relpath(_workflow.basedir))  # type: ignore[union-attr]
    print(f"error: an older release wrote this workflow. Run `atari-pb init --upgrade {_folder}`.", file=sys.stderr)
    os._exit(1)  # Snakemake would add a traceback even to SystemExit

"""All that knows how earlier releases stored things."""

import os
import shlex
import shutil
from pathlib import Path

from atari_pb.errors import UserError


def refuse_old_rules(root: Path) -> None:
    """Release 0.3 had a job for each run, which today's planner does not serve."""
    if (rules := root / "rules" / "finetune.smk").exists() and b'RUN.input("trained_by")' in rules.read_bytes():
        folder = shlex.quote(os.path.relpath(root))
        raise UserError(f"an older release wrote this workflow. Run `atari-pb init --upgrade {folder}`.")


def move_waiting_runs(results: Path) -> None:
    """Up to release 0.3, a group's finished runs waited under resume/ for jobs that moved them."""
    for path in list(results.glob("resume/runs/*/*/*.*")):
        run = results / path.relative_to(results / "resume").with_suffix(".json")
        if path.suffix in (".json", ".own") and not run.exists():
            run.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, run)
        elif path.suffix in (".json", ".own", ".error", ".delivered"):  # the last is a copy of a run that was in place
            path.unlink()

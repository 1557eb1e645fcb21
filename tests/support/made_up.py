"""Costly files with made-up contents, each a function of its name, and the report's jobs without Snakemake."""

import io
import json
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from atari_pb.files import read_tensor_header, sealed, stamp, write_bytes, write_json
from atari_pb.report.writer import Writer
from atari_pb.scheduling.report_jobs import ReportJobs
from atari_pb.seeding import stream
from atari_pb.suites import TASKS
from tests.support.jobs import run_here


def _summaries(slices):
    return [
        {"name": job.name, "game": job.path.parent.name, "rows": job.spec.rows, "kind": "made up", "sha256": job.name}
        for job in slices
    ]


@cache
def _weights(backbone):
    from atari_pb.models.backbones import build_backbone
    from atari_pb.suites import DEFAULT_OBSERVATIONS

    return build_backbone(backbone, DEFAULT_OBSERVATIONS).state_dict(), DEFAULT_OBSERVATIONS


def make_up_encoder(job, loadable=False, **changes):
    """Unless it must be `loadable`, the file is a header alone."""
    held_out = job.inputs.get("held_out", ())
    rng = stream(job.name, *(piece.name for piece in held_out))
    last = {"step": 9, "effective_rank": 5 + rng.random(), "collapsed": False}
    header = {
        "settings": job.spec.model_dump(mode="json"),
        "history": [last | ({"held_out_loss": rng.random()} if held_out else {})],
        "slices": _summaries(job.inputs.get("slices", ())),
        "held_out": _summaries(held_out),
    }
    if loadable:
        from atari_pb.models.encoder_file import save_encoder

        backbone = getattr(job.spec, "model", job.spec).backbone
        weights, observations = _weights(backbone)
        return save_encoder(job.path, weights, backbone, observations, **header)
    header = stamp("encoder", 2) | header | {"sha256": job.name[::-1]} | changes
    header = sealed({key: value for key, value in header.items() if value is not None})
    text = json.dumps({"__metadata__": {"atari_pb": json.dumps(header)}}).encode()
    write_bytes(job.path, len(text).to_bytes(8, "little") + text)


def make_up_run(job, weights=None, steps=4, points=3, draw=0):
    """`steps` and `points` are the lengths of its episodes and of its curve. Another `draw` gives other scores."""
    rng, task = stream(job.name, draw), TASKS[job.spec.emulator.game]
    share = {"random": 0, "teacher": 1, "agent": 1}.get(getattr(job.spec, "policy", None), rng.random())
    mean = task.random_score + share * (task.reference_score - task.random_score)
    scores = rng.normal(mean, 1, job.spec.play.episodes).round(1).tolist()
    run = {
        "score": sum(scores) / len(scores),
        "episodes": [{"seed": n, "score": score, "length": steps, "cut_off": False} for n, score in enumerate(scores)],
        "first_episode_actions": "1" * steps,
        "curve": [[100 * (n + 1), value] for n, value in enumerate(rng.random(points).tolist())],
        "slices": _summaries(job.inputs.get("slices", ())),
        "settings": job.spec.model_dump(mode="json"),
        "encoder": {"sha256": weights},
    }
    write_json(job.path, sealed(stamp("run", 2) | run))


def make_up(reports, loadable=False, **sizes):
    """All that the report needs and lacks."""
    weights = {}
    for *_, job in reports.study.encoders:
        if not job.path.exists():
            make_up_encoder(job, loadable)
        weights[job] = read_tensor_header(job.path)["sha256"]
    for job in dict.fromkeys(job for part in reports.parts for job in reports.needs(part)):
        if job.path.exists():
            continue
        if job.rule == "sample_frames":
            picture = io.BytesIO()
            Image.fromarray(stream(job.name).integers(256, size=(84, 504), dtype=np.uint8)).save(picture, "png")
            write_bytes(job.path, picture.getvalue())
        else:
            make_up_run(job, weights.get(job.inputs.get("encoder", [None])[0]), **sizes)


def make_parts(flow, parts=None):
    """As Snakemake would; by default the tables. Returns those that were made."""
    jobs = ReportJobs(flow)
    parts = [part for part in flow.reports.parts if part.startswith("tables/")] if parts is None else parts
    stale = [part for part in parts if jobs.inputs("all", part).settings]
    if stale:
        run_here(jobs.activation_command())
    writer = Writer(flow.reports)
    for part in stale:
        writer.write(part)
    return stale


def contents(folder):
    return {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}

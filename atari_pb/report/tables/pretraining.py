"""Each encoder's held-out loss and effective rank."""

from atari_pb.files import Header
from atari_pb.report.drawing.table import Table
from atari_pb.report.report_data import ReportData
from atari_pb.report.stored import has_other_held_out
from atari_pb.study.data_jobs import Task
from atari_pb.study.jobs import Job

_OTHER_DATA, _UNRECORDED = "measured on other held-out data", "held-out data unrecorded"
_REMEDIES = {
    _OTHER_DATA: "Where the held-out data has changed since pre-training, the loss and the rank are left empty. To get "
    "them, put pretrain.held_out back, or delete that encoder's file so that it is trained again.",
    _UNRECORDED: "An older release did not record the held-out data, which may not be today's pretrain.held_out.",
}


def _held_out_remark(job: Job, header: Header) -> str:
    return _UNRECORDED if "held_out" not in header else _OTHER_DATA if has_other_held_out(job, header) else ""


def draw(data: ReportData) -> Table:
    rows, remedies = [], {}
    for variant, method, seed, job in data.study.encoders:
        if job.rule != "pretrain":
            continue
        header = data.stored.encoder(job)
        last, remark = (header["history"][-1], _held_out_remark(job, header)) if header else ({}, "missing")
        measured = [None if remark == _OTHER_DATA else last.get(key) for key in ("held_out_loss", "effective_rank")]
        warning = "; ".join(filter(None, ["collapsed" if last.get("collapsed") else "", remark]))
        learnt = data.study.arms[variant].pretraining
        origins = dict.fromkeys(
            data.study.data.origin(Task(game), learnt.dataset(method)) for game in learnt.games_of(method)
        )
        trained_on = [", ".join(origins), learnt.rows(method)]
        rows.append([variant, method.name, seed, job.name, *trained_on, last.get("step"), *measured, warning])
        remedies[remark] = _REMEDIES.get(remark, "")
    columns = ["Variant", "Method", "Seed", "Encoder", "Data"]
    columns += ["Rows", "Steps", "Held-out loss", "Effective rank", "Warning"]
    note = data.note(data.stored.layouts(data.study.pretrained()))
    return Table(columns, rows, " ".join([*remedies.values(), note]))

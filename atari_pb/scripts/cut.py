"""Make a slice from an agent's log."""

from atari_pb.data.slice_file import open_slice
from atari_pb.errors import UserError
from atari_pb.files import read_tensor_header
from atari_pb.scenarios.rainbow import AgentSpec
from atari_pb.scenarios.rainbow.recorder import log_path
from atari_pb.scripts.job import Invocation
from atari_pb.specs.jobs import CutSpec, check_name_fits


def main(job: Invocation) -> None:
    spec, agent = job.spec(CutSpec), job.inputs["agent"][0]
    path = log_path(agent, spec.checkpoint)
    if not path.exists():
        raise UserError(f"{path} is missing. Put it back, or delete {agent} to train that agent again.")
    log = open_slice(path)
    check_name_fits(agent, read_tensor_header(agent).get("settings"), [AgentSpec])
    log.first_rows(spec.rows).save(job.output, settings=job.settings, inputs={"log": log.header["sha256"]})

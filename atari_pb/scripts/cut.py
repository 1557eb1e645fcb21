"""Make a slice from an agent's log, or from new episodes of the trained agent."""

from atari_pb.data.slice_file import SliceWriter, open_slice
from atari_pb.errors import UserError
from atari_pb.files import read_tensor_header
from atari_pb.scenarios.rainbow import AgentSpec
from atari_pb.scenarios.rainbow.recorder import log_path
from atari_pb.scripts.job import Invocation
from atari_pb.specs.jobs import CutSpec, TeacherSpec, check_name_fits
from atari_pb.specs.site import Compute


def _new_episodes(job: Invocation, agent: AgentSpec, rows: int) -> SliceWriter:
    """Record new episodes, using the agent's final exploration epsilon."""
    from atari_pb.scenarios.rainbow.agent_file import load_agent_policy
    from atari_pb.suites.recording import record
    from atari_pb.training.devices import Hardware

    policy = load_agent_policy(job.inputs["agent"][0], Hardware(Compute(device="cpu")), code=job.extras.code)
    epsilon = agent.rainbow.epsilon[1]
    spec = TeacherSpec(emulator=agent.emulator, run=agent.run, checkpoint="last", rows=rows, epsilon=epsilon)
    return record(spec, agent.role, lambda env, stack, last: int(policy(stack)), job.site.roms)


def main(job: Invocation) -> None:
    spec, agent = job.spec(CutSpec), job.inputs["agent"][0]
    check_name_fits(agent, settings := read_tensor_header(agent).get("settings"), [AgentSpec])
    if spec.checkpoint is None:
        _new_episodes(job, AgentSpec.model_validate(settings), spec.rows).save(job.output, settings=job.settings)
        return
    path = log_path(agent, spec.checkpoint)
    if not path.exists():
        raise UserError(f"{path} is missing. Put it back, or delete {agent} to train that agent again.")
    log = open_slice(path)
    log.first_rows(spec.rows).save(job.output, settings=job.settings, inputs={"log": log.header["sha256"]})

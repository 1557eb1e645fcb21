"""Score a fixed policy: a random agent, a scripted teacher, a policy that ignores the screen, or a stored agent."""

from atari_pb.files import read_tensor_header, write_bytes
from atari_pb.scenarios.open_data import shipped_reference
from atari_pb.scenarios.rainbow import AgentSpec
from atari_pb.scenarios.reference import measure
from atari_pb.scenarios.run_file import write_run
from atari_pb.scripts.job import Invocation
from atari_pb.specs.jobs import ReferenceSpec, check_name_fits


def main(job: Invocation) -> None:
    spec, agent, job.device = job.spec(ReferenceSpec), None, "cpu"
    if shipped := shipped_reference(job.output):
        write_bytes(job.output, shipped.read_bytes())
        return
    for path in job.inputs.get("agent", ()):
        from atari_pb.scenarios.rainbow.agent_file import load_agent_policy

        check_name_fits(path, read_tensor_header(path).get("settings"), [AgentSpec])
        if "start" in job.inputs:
            job.encoder("start")  # loading the encoder checks the user's code
        agent = load_agent_policy(path, job.workspace().hardware, spec.emulator, job.extras.code)
    starts = job.starts()
    episodes, details = measure(spec, job.site.roms, agent, starts.states if starts else (), job.slices())
    write_run(job.output, episodes, starts, **details)

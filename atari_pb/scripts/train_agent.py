"""Train Rainbow end to end in one game, logging its experience."""

from atari_pb.scenarios.rainbow import AgentSpec
from atari_pb.scenarios.rainbow.agent_file import train_agent
from atari_pb.scripts.job import Invocation


def main(job: Invocation) -> None:
    spec, workspace = job.spec(AgentSpec), job.workspace()
    train_agent(spec, job.output, workspace, job.encoder("start") if spec.start else None)
    workspace.resume().discard()

"""Fetch the DQN checkpoint that is nearest to a given DQN Replay checkpoint."""

from atari_pb.data.agent_files import download_agent
from atari_pb.files import write_json
from atari_pb.scripts.job import Invocation
from atari_pb.specs.datasets import AgentDownloadSpec
from atari_pb.specs.site import Network


def main(job: Invocation) -> None:
    spec, network = job.spec(AgentDownloadSpec), Network.model_validate(job.extras.network)
    write_json(job.output, download_agent(spec, job.extras.location, network, job.site.data / "downloads"))

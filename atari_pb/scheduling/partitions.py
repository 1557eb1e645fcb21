"""The resource limits of SLURM's partitions. By default, a job that requests more stays pending forever."""

import math
import os
import re
import subprocess
from dataclasses import dataclass

Record = dict[str, str]


@dataclass(frozen=True)
class Limits:
    mem_mb: float = math.inf
    minutes: float = math.inf

    def __and__(self, other: "Limits") -> "Limits":
        return Limits(min(self.mem_mb, other.mem_mb), min(self.minutes, other.minutes))


def show_all_jobs() -> None:
    """Make `squeue` list hidden partitions and ignore the user's filters, or Snakemake may never see a job end."""
    for name in [name for name in os.environ if name.startswith("SQUEUE_")]:
        del os.environ[name]
    os.environ["SQUEUE_ALL"] = "1"


def _show(what: str) -> str:
    """The output of `scontrol show`, or nothing where SLURM is absent or does not answer."""
    try:
        command = ["scontrol", "--all", "--oneliner", "show", what]
        return subprocess.run(command, capture_output=True, errors="replace", timeout=15, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def _records(text: str) -> list[Record]:
    return [dict(re.findall(r"(?<!\S)(\w+)=(\S*)", line)) for line in text.splitlines()]


def _number(record: Record, key: str, otherwise: float = math.inf) -> float:
    return int(record[key]) or otherwise if record.get(key, "").isdigit() else otherwise


def _minutes(time: str) -> float:
    found = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):\d+", time)
    return (int(found[1] or 0) * 24 + int(found[2])) * 60 + int(found[3]) if found else math.inf


def _memory_caps(record: Record) -> tuple[float, float]:
    return _number(record, "MaxMemPerNode"), _number(record, "MaxMemPerCPU")


class Partitions:
    """SLURM's partitions, as `scontrol` shows them."""

    def __init__(self) -> None:
        self._partitions = {
            each["PartitionName"]: each for each in _records(_show("partition")) if "PartitionName" in each
        }
        self._nodes = _records(_show("node")) if self._partitions else []
        self._config = dict(re.findall(r"^(\w+) *= (\S+)", _show("config"), re.MULTILINE)) if self._partitions else {}
        self.names = list(self._partitions)
        self.min_job_age = _number(self._config, "MinJobAge")
        """The number of seconds for which `squeue` still lists a job after it ends."""

    def limits(self, names: str | None, gpu: bool) -> Limits:
        """Return the limits that fit every partition in a list such as `a,b`, or the default partition for None."""
        limits = Limits()
        for name, partition in self._partitions.items():
            if name in names.split(",") if names else partition.get("Default") == "YES":
                limits &= Limits(self._memory(name, gpu), _minutes(partition.get("MaxTime", "")))
        return limits

    def _memory(self, name: str, gpu: bool) -> float:
        """Return the most memory that one job can get in a partition. A partition's cap overrides the cluster's."""
        own = _memory_caps(self._partitions[name])
        per_node, per_cpu = own if min(own) < math.inf else _memory_caps(self._config)
        nodes = [node for node in self._nodes if name in node.get("Partitions", "").split(",")]
        nodes = [node for node in nodes if gpu and "gpu" in node.get("Gres", "")] or nodes
        offered = (  # SLURM satisfies a per-CPU cap by giving the job more CPUs
            min(_number(node, "RealMemory") - _number(node, "MemSpecLimit", 0), per_cpu * _number(node, "CPUTot"))
            for node in nodes
        )
        return min(per_node, max(offered, default=math.inf))

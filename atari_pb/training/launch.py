"""Relaunching the current script once per GPU, through torchrun."""

import os
import signal
import subprocess
import sys


def launch(processes: int, nodes: int) -> None:
    """Run this command under torchrun. With several nodes, srun starts each, and the first node is the rendezvous."""
    if nodes == 1:
        rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    else:
        hosts = ["scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]]
        first = subprocess.run(hosts, capture_output=True, text=True, check=True).stdout.split()[0]
        port = 20_000 + int(os.environ["SLURM_JOB_ID"]) % 10_000
        rendezvous = [f"--node-rank={os.environ['SLURM_NODEID']}", f"--master-addr={first}", f"--master-port={port}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={nodes}", f"--nproc-per-node={processes}"]
    child = subprocess.Popen([*torchrun, *rendezvous, *sys.orig_argv[1:]])
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: child.terminate())  # so that the workers save
    if child.wait():
        sys.exit(1)

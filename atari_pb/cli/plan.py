"""`atari-pb plan`: print the jobs, downloads, disk space and hours that a study needs."""

from argparse import Namespace

from atari_pb.cli.config_flags import settings_from
from atari_pb.cost.gpus import gpu_pace
from atari_pb.cost.plan import describe
from atari_pb.errors import UserError
from atari_pb.study.study import Study


def main(options: Namespace) -> None:
    elsewhere = options.gpu is not None or options.tflops is not None
    if options.efficiency is not None and not elsewhere:
        raise UserError("--efficiency is a share of a GPU's peak rate. Name the GPU with --gpu, or give --tflops.")
    if elsewhere and options.no_timing:
        raise UserError("--no-timing leaves out the hours that --gpu and --tflops estimate. Drop one or the other.")
    settings = settings_from(options)
    gpu = gpu_pace(settings, options.gpu, options.tflops, options.efficiency) if elsewhere else None
    print(describe(Study(settings), options.targets, timing=not options.no_timing, gpu=gpu))

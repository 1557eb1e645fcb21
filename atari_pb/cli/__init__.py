"""The `atari-pb` command. Only the subcommand that is run gets imported, so that `--help` answers at once."""

import argparse
import atexit
import gc
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from atari_pb import __version__
from atari_pb.catalogue.layouts import LAYOUTS
from atari_pb.errors import exit_on_user_error

COLUMN_ROLES = ("game", "method", "seed", "score", "step")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


def _add_config_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scale", help="as --config scale=NAME")
    parser.add_argument("--configfile", nargs="+", action="extend", type=Path, default=[], metavar="FILE")
    parser.add_argument("--config", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="as Snakemake's")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="atari-pb", description="Tools around the Atari-PB workflow, which `snakemake` runs.")
    parser.add_argument("--version", action="version", version=f"atari-pb {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    roms = {"type": Path, "metavar": "DIR", "help": "a folder of ROMs to prefer to ale-py's"}

    init = command("init", "write a runnable copy of the workflow, overwriting nothing")
    init.add_argument("folder", type=Path, metavar="DIR")
    init.add_argument("--upgrade", action="store_true", help="bring an older copy up to date, and keep your edits")

    evaluate = command("evaluate", "fine-tune on an encoder, evaluate it, and rank it beside the baselines")
    evaluate.add_argument(
        "encoders", nargs="+", metavar="ENCODER", help="a file, FILE.py:FUNCTION, timm:MODEL or a method's name"
    )
    evaluate.add_argument("--games", nargs="+", metavar="GAME", help="by default, the scale's")
    evaluate.add_argument("--scenario", help="by default offline_bc")
    evaluate.add_argument("--seeds", nargs="+", metavar="SEED", help="the seeds themselves, and not how many")
    evaluate.add_argument("--plot", type=Path, metavar="FILE", help="also draw the ranking, as PDF, PNG or SVG")
    evaluate.add_argument("--save", type=Path, metavar="FILE", help="also save the result, as self-contained JSON")
    _add_config_flags(evaluate)

    board = command("leaderboard", "rank the results that come with the package, and any that were saved")
    board.add_argument("files", nargs="*", type=Path, metavar="FILE", help="results of the scale open")
    board.add_argument(
        "--pool", action="append", default=[], metavar="METHOD", help="count its encoders as seeds of one method"
    )
    board.add_argument("--out", type=Path, metavar="DIR", help="also write the page, its figure and its tables")

    plan = command("plan", "print the jobs, downloads, disk and hours that a run would take")
    plan.add_argument("targets", nargs="*", metavar="TARGET", help="such as fig4 or results/figures/fig4.pdf")
    plan.add_argument("--no-timing", action="store_true", help="skip the measurement, and so the hours")
    plan.add_argument("--gpu", metavar="NAME", help="estimate the hours on another GPU, such as A100")
    plan.add_argument("--tflops", type=float, metavar="PEAK", help="like --gpu, from a GPU's dense 16-bit peak")
    plan.add_argument("--efficiency", metavar="SHARE", help="how much of that peak to assume (default: 0.15)")
    _add_config_flags(plan)

    doctor = command("doctor", "check this machine's packages, ROMs, GPU, disk and SLURM")
    doctor.add_argument(
        "--gpu",
        action="store_true",
        help="instead, check the GPU against the CPU, and time each kind of job for `plan`",
    )
    doctor.add_argument("--seconds", type=float, help="how long --gpu spends on timing (default: 90)")
    _add_config_flags(doctor)

    _add_config_flags(command("report", "report on the runs finished so far, into results/partial/"))

    status = command("status", "show what is done, running, failed and waiting")
    status.add_argument(
        "study", nargs="?", default="all", metavar="TARGET", help="all (the default), or another study such as atc"
    )
    _add_config_flags(status)

    watch = command("watch", "render a run's first episode, with its score")
    watch.add_argument("run", metavar="RUN", help="a run's file, or its entry in the file column of scores.csv")
    watch.add_argument("--out", required=True, type=Path, metavar="FILE", help="a .gif, .webp, .mp4 or .webm")
    watch.add_argument("--steps", type=int, help="at most this many; by default 900, or all of them in a video")
    watch.add_argument("--eigencam", action="store_true", help="also show where the backbone's features stand out")
    watch.add_argument("--code", metavar="FILE.py", help="for --eigencam, the file that builds a backbone of your own")
    watch.add_argument("--finetuner", metavar="FILE.py", help="like --code, for a fine-tuning method (default: --code)")
    watch.add_argument("--roms", **roms)  # type: ignore[arg-type]

    cut = command("slice", "store the first transitions of one checkpoint as a slice file")
    cut.add_argument("--source", required=True, help="a folder, http(s) URL or gs:// URL that holds the games' folders")
    cut.add_argument("--game", required=True)
    cut.add_argument("--run", required=True, type=int)
    cut.add_argument("--checkpoint", required=True, help="a file number, which start at 0, or `last`")
    cut.add_argument("--rows", required=True, type=int, help="how many transitions; padding rows are dropped")
    cut.add_argument("--out", required=True, type=Path, metavar="FILE")
    cut.add_argument("--layout", choices=list(LAYOUTS), default="dqn_replay")
    cut.add_argument("--correct-rewards", action="store_true", help="undo a reward shift found by replay")
    cut.add_argument("--roms", **roms)  # type: ignore[arg-type]

    verify = command("verify", "replay stored episodes in the emulator, and compare frames and rewards")
    verify.add_argument("file", type=Path, metavar="FILE", help="a slice, or a shard of RL Unplugged")
    verify.add_argument("--game", help="of a shard, if its path does not say")
    verify.add_argument("--steps", type=int, default=3000, help="at most this many (default: %(default)s)")
    verify.add_argument("--roms", **roms)  # type: ignore[arg-type]

    check = command("check", "try an objective, a fine-tuning method or an environment of your own")
    check.add_argument(
        "file",
        metavar="FILE",
        help="a Python file, FILE:Class or a method's name; or an environment's name, id or FILE.py:FUNCTION",
    )
    check.add_argument("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="its settings")
    check.add_argument("--backbone", help="also FILE.py:FUNCTION or timm:NAME (default: the flags', or tiny_cnn)")
    _add_config_flags(check)

    compare = command("compare", "normalise and aggregate anyone's raw scores as the paper does")
    compare.add_argument("file", type=Path, metavar="FILE", help="CSV, TSV, Markdown or JSON, gzipped or not")
    compare.add_argument(
        "--normalise-by",
        "--normalize-by",
        metavar="paper|human|none|FILE",
        help="the paper's scores by default; giving it adds a row over all games, the mean and the median",
    )
    for role in COLUMN_ROLES:
        compare.add_argument(f"--{role}-column", metavar="COLUMN", help=f"the column that holds the {role}")
    repeated = {"action": "append", "default": [], "metavar": "COLUMN"}
    compare.add_argument("--split-by", help="a setting whose values make methods of their own", **repeated)  # type: ignore[arg-type]
    compare.add_argument("--ignore-column", help="a column to leave out", **repeated)  # type: ignore[arg-type]
    compare.add_argument("--scenario", help="offline_bc (the default), online_rl or online_ppo; picks FILE's rows")
    compare.add_argument("--decimal", choices=("point", "comma"), help="where the numbers do not show it")
    compare.add_argument("--common-games", action="store_true", help="use only the games that every method has")
    compare.add_argument("--versus", metavar="METHOD", help="instead, test every other method against this one")
    compare.add_argument("--bootstrap", action="store_true", help="the paper's intervals, which are narrower")
    compare.add_argument("--out", type=Path, metavar="DIR", help="also draw the scores beside the paper's methods")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:  # run as a program: imports make many objects but no garbage, so collect rarely
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    options = _parser().parse_args(arguments)
    with exit_on_user_error():
        import_module(f"{__name__}.{options.command}").main(options)

"""`atari-pb evaluate`: score encoders, and rank them beside the baselines."""

from argparse import Namespace

from atari_pb.api.entry_points import evaluate
from atari_pb.cli.config_flags import overrides_from
from atari_pb.errors import UserError
from atari_pb.specs.validation import merged


def main(options: Namespace) -> None:
    if options.plot and options.plot.suffix not in (".pdf", ".png", ".svg"):
        raise UserError(f"--plot must name a .pdf, .png or .svg file, not {options.plot}.")
    flags = {
        "games": options.games and {"finetune": ",".join(options.games)},
        "seeds": options.seeds and ",".join(options.seeds),
        "scenarios": options.scenario,
    }
    result = evaluate(
        options.encoders if options.encoders[1:] else options.encoders[0],
        **merged(overrides_from(options), {key: flags[key] for key in flags if flags[key]}),
    )
    print(result)
    if options.save:
        result.save(options.save)
    if options.plot:
        result.plot(options.plot)

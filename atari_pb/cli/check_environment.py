"""The part of `atari-pb check` that tests an environment."""

import re
import sys
from argparse import Namespace

from atari_pb.cli.config_flags import key_values, overrides_from
from atari_pb.config.loading import load_settings, workflow_here
from atari_pb.config.settings import Settings
from atari_pb.specs.environments import Environment
from atari_pb.specs.validation import validated
from atari_pb.study.environments import CHECKED_STEPS, static_image_error, try_environment
from atari_pb.user_code.hashing import split_reference
from atari_pb.user_code.signatures import function_signature

_SEEDING = {
    "argument": "it ignores the seed of reset(), so each copy is built with a `seed` of its own",
    "skipping": "it ignores the seed of reset(), so each copy skips episodes: give its function a parameter `seed`",
}


def check_if_an_environment(options: Namespace) -> None:
    """If the argument is an entry of `environments`, a Gymnasium id or a function, check it and exit."""
    settings, subject = load_settings(workflow_here(), overrides_from(options)), options.file
    file, function = split_reference(subject)
    if subject in settings.environments:
        entry = settings.environments[subject].model_dump()
    elif function and function_signature(file, function):
        entry = {"make": subject}
    elif re.search(r"-v\d+$", subject):
        entry = {"id": subject}
    else:
        return
    sys.exit(not _check(subject, validated(Environment, entry | key_values(options.set), subject), settings))


def _check(name: str, entry: Environment, settings: Settings) -> bool:
    tried, _, lengths, changes, error, steps = found = try_environment(name, entry, settings, CHECKED_STEPS)
    source = "render()" if tried.source == "render" else f"the key {tried.key}" if tried.key else "its observations"
    source += f", read as {tried.axes}" if tried.axes else ""
    actions = f"a box of {tried.actions}" if tried.continuous else f"{tried.actions} discrete ones"
    pixels = f"{tried.black:g} to {tried.white:g}"
    limit = entry.max_steps or settings.emulator.max_steps
    lines = [
        (
            "ok",
            f"images come from {source}, with pixels from {pixels}, and make {tried.observations}",
        ),
        ("ok", f"its actions are {actions}"),
    ]
    lines += [("FAIL", error)] if error else [
        ("ok", "the image changes") if changes else ("FAIL", static_image_error(found)),
        ("ok", "a seed repeats an episode") if tried.repeats else
        ("note", "a seed does not repeat an episode: a resumed run starts a new one, and `watch` cannot show it"),
        ("ok", f"episodes end: random ones last {min(lengths):,} to {max(lengths):,} steps") if lengths else
        ("note", f"no episode ended in {steps:,} random steps, and one is cut off at max_steps, which is {limit:,}"),
    ]  # fmt: skip
    lines += [("note", _SEEDING[tried.seeding])] if tried.seeding in _SEEDING else []
    print(*(f"{state:<4}  {text}" for state, text in lines), sep="\n")
    return all(state != "FAIL" for state, _ in lines)

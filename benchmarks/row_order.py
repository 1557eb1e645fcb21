"""How often sound play is warned of, and how often spoilt rows are caught, in random play of all 65 games."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from atari_pb.data.slice_file import Transitions
from atari_pb.specs.jobs import EmulatorSpec, TeacherSpec
from atari_pb.suites import TASKS
from atari_pb.suites.atari.games import GAMES
from atari_pb.suites.importing import row_order
from atari_pb.suites.recording import record


def versions(game: str, rows: int = 2000) -> Iterator[tuple[str, Transitions]]:
    emulator = EmulatorSpec(game=game, preset="dopamine", max_steps=450)
    spec = TeacherSpec(emulator=emulator, run=2, checkpoint="last", rows=rows, epsilon=1)
    sound = record(spec, "trial", lambda *_: 0).opened().transitions(0, rows)
    yield "sound", sound
    yield "late", replace(sound, actions=np.roll(sound.actions, 1))
    orders = {
        "interleaved": np.arange(rows).reshape(4, -1).T.ravel(),
        "shuffled": np.random.default_rng(0).permutation(rows),
    }
    for name, order in orders.items():
        yield name, Transitions(*(column[order] for column in vars(sound).values()))


def warnings(game: str, rows: Transitions) -> list[str]:
    (order := row_order(TASKS[game])).see(rows)
    return list(order.warnings())


if __name__ == "__main__":
    total = Counter[str]()
    for game in GAMES:
        total.update(warned := [name for name, rows in versions(game) if warnings(game, rows)])
        print(game, *warned, flush=True)
    print(
        f"Warned of, in {len(GAMES)} games:",
        {name: total[name] for name in ("sound", "late", "interleaved", "shuffled")},
    )

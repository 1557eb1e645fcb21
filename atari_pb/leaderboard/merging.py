"""Joining the results of one protocol."""

import re
from collections.abc import Sequence
from itertools import count

import pandas as pd

from atari_pb.errors import UserError
from atari_pb.leaderboard.record import Entrant, Record
from atari_pb.wording import listed


def _one_method(ours: Entrant, theirs: Entrant) -> bool:
    return (ours.recipe, ours.sizes) == (theirs.recipe, theirs.sizes)


def _sentences(notes: Sequence[str]) -> str:
    """Of those on one topic, which is what precedes a colon, the first."""
    topics: dict[str, str] = {}
    for sentence in re.split(r"(?<=\.) (?=[A-Z])", " ".join(notes)):
        topics.setdefault(sentence.partition(":")[0], sentence)
    return " ".join(topics.values())


def joined(ours: Record, theirs: Record) -> Record:
    """Both, whose protocols are known to fit. The same encoder counts once, and another of one method as a seed more.

    A method that only shares its name with one of ours gets a number.
    """
    methods, parts, warnings, scores = dict(ours.methods), [ours.scores()], list[str](), theirs.scores()
    for name, entrant in theirs.methods.items():
        names = ((f"{name}_{number}" if number > 1 else name, number) for number in count(1))
        new, number = next(each for each in names if each[0] not in methods or _one_method(methods[each[0]], entrant))
        if new not in methods:
            label = {"label": f"{entrant.label} ({number})", "latex_label": ""} if number > 1 else {}
            methods[new] = entrant.model_copy(update={"encoders": {}, **label})
            warnings += [f"Two different methods are called {name}. The later is now {new}."] if label else []
        encoders = dict(methods[new].encoders)
        for seed, encoder in entrant.encoders.items():
            if encoder not in encoders.values():
                encoders[free := next(each for each in count(seed) if each not in encoders)] = encoder
                runs = scores[(scores["method"] == name) & (scores["pretrain_seed"] == seed)]
                parts.append(runs.assign(method=new, pretrain_seed=free))
        if len(encoders) > len(methods[new].encoders) > 0 and not entrant.recipe.keys() - {"frozen", "neck"}:
            warnings.append(f"The ready encoders called {new} are of one size, and count as seeds of one method.")
        source = "yours" if entrant.source == "yours" else methods[new].source
        methods[new] = methods[new].model_copy(update={"encoders": encoders, "source": source})
    packages = ours.made_by | theirs.made_by
    return ours.with_runs(
        pd.concat(parts),
        methods,
        note=_sentences([ours.note, theirs.note]),
        warnings=list(dict.fromkeys([*ours.warnings, *theirs.warnings, *warnings])),
        made_by={name: sorted({*ours.made_by.get(name, ()), *theirs.made_by.get(name, ())}) for name in packages},
    )


def merged(ours: Record, theirs: Record, what: str = "The other result") -> Record:
    differences = ours.protocol.differences(theirs.protocol)
    if differences or sorted(ours.normalisers, key=str) != sorted(theirs.normalisers, key=str):
        named = listed(differences or ["normalisers"], 6, "settings")
        raise UserError(f"{what} is of another protocol, since it differs in {named}. It cannot be ranked with these.")
    return joined(ours, theirs)

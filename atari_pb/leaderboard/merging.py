"""Merging results that share a protocol."""

import re
from collections.abc import Collection, Sequence
from itertools import count

import pandas as pd

from atari_pb.errors import UserError, unknown_name
from atari_pb.leaderboard.record import Entrant, Record
from atari_pb.wording import first_few, with_and

EMULATOR = "ale-py"
Runs = dict[str, dict[str, list[float]]]
"""A method's scores, keyed by encoder and then by the hash of the run's settings."""


def _runs(scores: pd.DataFrame, name: str, entrant: Entrant) -> Runs:
    found: Runs = {}
    for run in scores[scores["method"] == name].to_dict("records"):
        suffix = str(run.get("file")).rpartition("-")[2]
        found.setdefault(entrant.encoders[run["pretrain_seed"]], {}).setdefault(suffix, []).append(run["score"])
    return found


def _same_method(ours: Entrant, theirs: Entrant, our_runs: Runs, their_runs: Runs) -> bool:
    """Whether two entrants are the same method. If `origin` is missing, user-supplied methods need identical runs."""
    shared = [(our_runs[encoder], their_runs[encoder]) for encoder in our_runs.keys() & their_runs.keys()]
    if (ours.recipe, ours.own) != (theirs.recipe, theirs.own) or any(a.keys() != b.keys() for a, b in shared):
        return False
    if any(ours.sizes[key] != theirs.sizes[key] for key in ours.sizes.keys() & theirs.sizes.keys()):
        return False
    if ours.origin and theirs.origin:
        return ours.origin == theirs.origin
    return ours.is_built_in or (bool(shared) and all(a == b for a, b in shared))


def _sentences(notes: Sequence[str]) -> str:
    """Join notes, keeping the first sentence on each topic. A sentence's topic is the text before its colon."""
    topics: dict[str, str] = {}
    for sentence in re.split(r"(?<=\.) (?=[A-Z])", " ".join(notes)):
        topics.setdefault(sentence.partition(":")[0], sentence)
    return " ".join(topics.values())


def joined(ours: Record, theirs: Record, pool: Collection[str] = ()) -> Record:
    """Merge two records with compatible protocols. A new encoder of the same method is one more pre-training seed.

    Duplicate encoders count once. Different methods with the same name are numbered, unless the name is in `pool`.
    """
    methods, scores, their_scores, warnings = dict(ours.methods), ours.scores(), theirs.scores(), list[str]()
    renamed = {"": ""}
    for name, entrant in sorted(theirs.methods.items(), key=lambda item: bool(item[1].rival)):  # rivals first
        their_runs = _runs(their_scores, name, entrant)
        for number in count(1):
            new = f"{name}_{number}" if number > 1 else name
            our_runs = _runs(scores, new, methods[new]) if new in methods else {}
            if new not in methods or name in pool or _same_method(methods[new], entrant, our_runs, their_runs):
                break
        renamed[name] = new
        if new not in methods:
            numbered = {key: f"{getattr(entrant, key)} ({number})" for key in ("label", "family")}
            label = numbered | {"latex_label": ""} if number > 1 else {}
            methods[new] = entrant.model_copy(update={"encoders": {}, "rival": renamed.get(entrant.rival, ""), **label})
            if label:
                warnings.append(
                    f"Two methods are called {name}, and are not known to be one recipe. The later is now {new}. "
                    f"If they differ only in their seed, merge them with pool=['{name}'] or --pool {name}."
                )
        encoders = dict(methods[new].encoders)
        for seed, encoder in entrant.encoders.items():
            if our_runs.get(encoder, {}).keys() != their_runs[encoder].keys():
                free = next(each for each in count(seed) if each not in encoders)
                encoders[free] = encoder
                runs = their_scores[(their_scores["method"] == name) & (their_scores["pretrain_seed"] == seed)]
                scores = pd.concat([scores, runs.assign(method=new, pretrain_seed=free)])
            elif our_runs[encoder] != their_runs[encoder]:
                warnings.append(f"Both results have the same runs of {new}, with other scores. The first is used.")
        source = "yours" if entrant.source == "yours" else methods[new].source
        own = entrant.own | methods[new].own
        methods[new] = methods[new].model_copy(update={"encoders": encoders, "source": source, "own": own})
    packages = ours.made_by | theirs.made_by
    made_by = {name: sorted({*ours.made_by.get(name, ()), *theirs.made_by.get(name, ())}) for name in packages}
    emulators = made_by.get(EMULATOR, [])
    mixed: list[str] = []
    if len(emulators) > 1:
        mixed.append(f"Emulators: the runs were played in {EMULATOR} {with_and(emulators)}, whose scores may differ.")
    return ours.model_copy(update={"columns": list(scores.columns)}).with_runs(
        scores,
        methods,
        protocol=ours.protocol.joined(theirs.protocol),
        note=_sentences([*mixed, ours.note, theirs.note]),
        warnings=list(dict.fromkeys([*ours.warnings, *theirs.warnings, *warnings, *mixed])),
        made_by=made_by,
    )


def another_protocol(what: str, differences: Sequence[str]) -> UserError:
    return UserError(
        f"{what} is of another protocol, since it differs in {first_few(differences)}. It cannot be ranked with these."
    )


def merged(ours: Record, theirs: Record, what: str = "The other result", pool: Collection[str] = ()) -> Record:
    differences = ours.protocol.differences(theirs.protocol)
    if differences or set(ours.normalisers) != set(theirs.normalisers):
        raise another_protocol(what, differences or ["normalisers"])
    return joined(ours, theirs, pool)


def all_merged(records: Sequence[tuple[str, Record]], pool: str | Collection[str] = ()) -> Record:
    """Merge (name, record) pairs into one record. The names appear in error messages."""
    pool, names = [pool] if isinstance(pool, str) else pool, [name for _, each in records for name in each.methods]
    if unknown := [name for name in pool if name not in names]:
        raise unknown_name("method", unknown[0], dict.fromkeys(names))
    record = records[0][1]
    for what, other in records[1:]:
        record = merged(record, other, what, pool)
    return record

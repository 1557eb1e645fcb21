"""What departs from the paper, as a sentence for a caption. `tables/departures.csv` has every setting."""

import re
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

from atari_pb.wording import counted, with_and

_MOST_SPELT_OUT = 6
_NOT_OF_A_READY_ENCODER = ("model.backbone", "games.pretrain", "pretrain.epochs")
# Those that bear most on a score come first. Each takes this study's value and the paper's.
_WORDS: dict[str, Callable[[Any, Any], str]] = {
    "model.backbone": lambda ours, papers: f"the backbone is {PurePath(ours).name}, not {papers}",
    "games.finetune": lambda ours, papers: f"it fine-tunes on {_games(ours, papers)}",
    "games.pretrain": lambda ours, papers: f"it pre-trains on {_games(ours, papers)}",
    "games": lambda ours, papers: f"it is played in {_games(ours, papers)}",
    "tasks": lambda ours, papers: f"the online arms are played in {_games(ours, papers)}",
    "online_ppo.steps": lambda ours, papers: f"PPO has {counted(ours, 'step')}, not {papers:,}",
    "online_sac.steps": lambda ours, papers: f"SAC has {counted(ours, 'step')}, not {papers:,}",
    "online_sac.batch_size": lambda ours, papers: f"SAC's batch has {ours:,} rows, not {papers:,}",
    **dict.fromkeys(
        ("updates", "atc_updates"), lambda ours, papers: f"pre-training has {counted(ours, 'update')}, not {papers:,}"
    ),
    "seeds": lambda ours, papers: _other_count(len(ours), len(papers), "seed") or "the seeds are others",
    "offline_bc.view_epochs": lambda ours, _: f"in offline BC one view of a frame serves {ours:g} epochs",
    "offline_bc.shared_views": lambda *_: "the seeds share their views",
    "offline_bc.cached_views": lambda ours, _: f"offline BC reuses {counted(ours, 'view')} of each frame",
    "online_rl.refreshed_views": lambda *_: "online RL reuses views and refreshes them as they age",
    "online_rl.cached_views": lambda ours, _: f"online RL reuses {counted(ours, 'view')} of each frame",
    "pretrain.epochs": lambda ours, papers: f"pre-training has {counted(ours, 'epoch')}, not {papers:g}",
    "offline_bc.epochs": lambda ours, papers: f"offline BC has {counted(ours, 'epoch')}, not {papers:g}",
    "online_rl.steps": lambda ours, papers: f"online RL has {counted(ours, 'step')}, not {papers:,}",
    "play.episodes": lambda ours, papers: f"a run plays {counted(ours, 'episode')}, not {papers:,}",
    "emulator.max_steps": lambda ours, papers: f"episodes stop after {counted(ours, 'step')}, not {papers:,}",
    "augmentation.shift": lambda ours, papers: f"frames are shifted by {counted(ours, 'pixel')}, not {papers}",
}
_SECTIONS = {
    "games": "the games", "seeds": "the seeds", "emulator": "the emulator", "data": "the data", "expert": "the expert",
    "model": "the networks", "augmentation": "augmentation", "pretrain": "pre-training",
    "method_settings": "pre-training", "offline_bc": "offline BC", "online_rl": "online RL", "online_ppo": "PPO",
    "open_data": "the data",
    "play": "play", "report": "the normalisers", "variants": "the ablations", "online_sac": "SAC",
    "online": "online ATC", "exceptions": "single tasks", "arms": "the arms", "wide_backbone": "the networks",
    **dict.fromkeys(("tasks", "frozen_tasks", "held_out_tasks"), "the games"),
    **dict.fromkeys(("objectives", "multi_game", "multi_task"), "pre-training"),
    **dict.fromkeys(("updates", "atc_updates", "rival_updates"), "pre-training"),
    **dict.fromkeys(("shift_chances", "shift_tasks"), "the ablations"),
}  # fmt: skip


def _other_count(ours: int, papers: int, noun: str) -> str:
    return f"it has {counted(ours, noun)}, not {papers}" if ours != papers else ""


def _games(ours: list[str], papers: list[str]) -> str:
    return f"{counted(len(ours), 'game')}, not {len(papers)}" if len(ours) != len(papers) else "other games"


def _sections(keys: list[str]) -> str:
    return with_and(dict.fromkeys(_SECTIONS.get(section := key.split(".")[0], section) for key in keys))


def in_words(changed: Mapping[str, tuple[Any, Any]], brought: bool = False) -> str:
    """`changed` has the paper's value and this study's, by setting. `brought` is set if an encoder came ready."""
    if not changed:
        return "The protocol is the paper's."
    changed = {re.sub(r"^atc_\w+\.(overrides\.)?", "", key): values for key, values in changed.items()}
    spelt_out = [key for key in _WORDS if None not in changed.get(key, [None])][:_MOST_SPELT_OUT]
    parts = [
        ("for the methods made here " if brought and key in _NOT_OF_A_READY_ENCODER else "")
        + _WORDS[key](*reversed(changed[key]))
        for key in spelt_out
    ]
    if rest := [key for key in changed if key not in spelt_out]:
        parts.append(f"{'more ' if parts else ''}settings differ in {_sections(rest)}")
    return f"This departs from the paper: {'; '.join(parts)} (see tables/departures.csv)."

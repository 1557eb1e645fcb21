"""The benchmark's 65 games, and the others that ale-py has."""

import csv
import math
import re
from dataclasses import dataclass
from functools import cache

from atari_pb.catalogue import PUBLISHED
from atari_pb.errors import unknown_name
from atari_pb.specs.task import Discrete, Observations, TaskSpec

MAX_ACTIONS = 18
FRAME_SHAPE = (84, 84)
STACK = 4
OBSERVATIONS = Observations(stack=STACK, channels=1, height=FRAME_SHAPE[0], width=FRAME_SHAPE[1])
DQN_REPLAY_STEP_LIMIT = 27_000

# The paper's Table 17 gives these games a mode that ALE does not have.
MISSING_MODES = ("Krull", "Skiing")

TAUGHT_GAMES = (
    "Asterix",
    "BasicMath",
    "Bowling",
    "Boxing",
    "Breakout",
    "Freeway",
    "HumanCannonball",
    "Pong",
    "Seaquest",
    "Surround",
)
"""The games that have a scripted teacher."""

NOT_IN_RL_UNPLUGGED = (
    "AirRaid", "Asteroids", "Berzerk", "Bowling", "ElevatorAction", "JourneyEscape", "MontezumaRevenge", "Pitfall",
    "PrivateEye", "Skiing", "Solaris", "Tennis", "Tutankham", "Venture",
)  # fmt: skip

# The current ROMs of these games draw different images from the ROMs that DQN Replay was made with.
REDRAWN_GAMES = (
    "Amidar", "Assault", "BankHeist", "Carnival", "Centipede", "DoubleDunk", "Gopher", "Pooyan",
    "RoadRunner", "Skiing", "Tennis", "Tutankham", "VideoPinball", "WizardOfWor",
)  # fmt: skip

# The size of the minimal action set of every other single-player game.
_OTHER_GAMES = {
    "Adventure": 18, "Atlantis2": 4, "Backgammon": 3, "Blackjack": 4, "Casino": 4, "Crossbow": 18, "Darkchambers": 18,
    "Defender": 18, "DonkeyKong": 18, "Earthworld": 18, "Entombed": 18, "Et": 18, "FlagCapture": 18, "Frogger": 5,
    "Galaxian": 6, "Hangman": 18, "HauntedHouse": 18, "Kaboom": 4, "KeystoneKapers": 14, "KingKong": 6, "Koolaid": 9,
    "LaserGates": 18, "LostLuggage": 9, "MarioBros": 18, "MiniatureGolf": 18, "MrDo": 10, "Pacman": 5, "Pitfall2": 18,
    "SirLancelot": 6, "SpaceWar": 18, "Superman": 18, "Tetris": 5, "TicTacToe3D": 10, "Trondead": 18, "Turmoil": 12,
    "VideoCheckers": 5, "VideoChess": 10, "VideoCube": 18, "WordZapper": 18,
}  # fmt: skip


@dataclass(frozen=True)
class Game(TaskSpec):
    """An Atari game. Its reference score comes from DQN or, for a Far-OOD game, from Rainbow-2M."""

    actions: Discrete
    """ALE's minimal action set."""
    object_size: str | None
    changed_mode: int | None
    """The alternative game mode for the mode-change evaluation, as an index into the game's list of modes."""

    @property
    def rom(self) -> str:
        return re.sub(r"(?<!^)([A-Z])", r"_\1", self.name).lower().replace("3_d", "_3d")


def _read_games() -> dict[str, Game]:
    with (PUBLISHED / "games.csv").open(newline="") as file:
        return {
            row["game"]: Game(
                name=row["game"],
                distribution=row["distribution"],
                random_score=float(row["random_score"]),
                reference_score=float(row["reference_score"]),
                object_size=row["object_size"] or None,
                changed_mode=int(row["changed_mode"])
                if row["changed_mode"] and row["game"] not in MISSING_MODES
                else None,
                observations=OBSERVATIONS,
                actions=Discrete(int(row["actions"]), MAX_ACTIONS),
                reward_transform="sign",
                has_teacher=row["game"] in TAUGHT_GAMES,
            )
            for row in csv.DictReader(file)
        }


GAMES = _read_games()
ALL_GAMES = GAMES | {
    name: Game(name, OBSERVATIONS, Discrete(count, MAX_ACTIONS), "sign", "other", math.nan, math.nan, False, None, None)
    for name, count in _OTHER_GAMES.items()
}
_BY_LETTERS = {name.lower(): game for name, game in ALL_GAMES.items()} | {
    "upanddown": GAMES["UpNDown"],
    "montezumasrevenge": GAMES["MontezumaRevenge"],
}


@cache
def human_scores() -> dict[str, tuple[float, float]]:
    """The random and the human score of each of the usual 57 games."""
    with (PUBLISHED / "human.csv").open(newline="") as file:
        return {row["game"]: (float(row["random_score"]), float(row["human_score"])) for row in csv.DictReader(file)}


def find_game(spelling: str) -> Game:
    """The game meant by `MsPacman`, `ms_pacman`, `Ms. Pac-Man`, `ALE/MsPacman-v5` and the like."""
    bare = re.sub(r"^ale/|(noframeskip|deterministic)?-v\d+$", "", spelling.strip().lower())
    game = _BY_LETTERS.get(re.sub(r"[^a-z0-9]", "", bare))
    if game is None:
        raise unknown_name("game", spelling, ALL_GAMES)
    return game

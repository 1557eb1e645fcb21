"""Correcting rewards when a game's score counter overflows. ALE's reward is the change in that counter."""

_WRAP_AT_A_MILLION = (
    "AirRaid", "Alien", "Amidar", "Asterix", "BankHeist", "BattleZone", "Berzerk", "DemonAttack", "ElevatorAction",
    "Frostbite", "Gopher", "Gravitar", "Jamesbond", "Kangaroo", "Klax", "Krull", "MontezumaRevenge", "MsPacman",
    "NameThisGame", "Phoenix", "Pooyan", "Qbert", "RoadRunner", "StarGunner", "TimePilot", "UpNDown", "Venture",
    "VideoPinball", "YarsRevenge", "Zaxxon",
)  # fmt: skip

FALSE_JUMPS = dict.fromkeys(_WRAP_AT_A_MILLION, -1_000_000) | {
    "Atlantis": -100_000_000,
    "Breakout": -1_000,
    "Carnival": -100_000,
    "JourneyEscape": -999_999,
    "PrivateEye": -999_999,
    "Robotank": -3_072,
    "Solaris": -10_000_000,
    "Tutankham": -10_000,
    "WizardOfWor": -200_000,
    # These stop at a million and show symbols, which ALE reads as the digit 0, 11 or 15.
    "Riverraid": -1_000_000,
    "Hero": 222_221,
    "KungFuMaster": 666_665,
    # ALE reads the decimal count of days as binary, so that day 16 follows day 9.
    "Enduro": 1_800,
}
"""The error in ALE's reward at the step in which the counter overflows. docs/data.md covers the other games."""


def points_earned(game: str, reward: int) -> int:
    """Return ALE's reward without any overflow error. Real rewards are under half that error, so it is unambiguous."""
    jump = FALSE_JUMPS.get(game, 0)
    return reward - jump if abs(reward - jump) < abs(reward) else reward

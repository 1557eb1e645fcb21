# RL Unplugged lacks these 14 games. Leave them out; every figure and table will say so.
games:
  exclude:
    - AirRaid
    - Asteroids
    - Berzerk
    - Bowling
    - ElevatorAction
    - JourneyEscape
    - MontezumaRevenge
    - Pitfall
    - PrivateEye
    - Skiing
    - Solaris
    - Tennis
    - Tutankham
    - Venture

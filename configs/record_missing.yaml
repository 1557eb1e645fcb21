# RL Unplugged lacks these 14 games. Record them here, with Rainbow agents in place of DQN.
# configs/substitute_missing.yaml trains none, and costs far less.
# `atari-pb plan --scale paper --configfile configs/record_missing.yaml` says what that costs; `record` sets its size.
data:
  origin:
    AirRaid: record
    Asteroids: record
    Berzerk: record
    Bowling: record
    ElevatorAction: record
    JourneyEscape: record
    MontezumaRevenge: record
    Pitfall: record
    PrivateEye: record
    Skiing: record
    Solaris: record
    Tennis: record
    Tutankham: record
    Venture: record

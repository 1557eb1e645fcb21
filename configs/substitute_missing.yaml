# RL Unplugged lacks these 14 games. Record them here with published DQN agents; every figure and table will say so.
# The agents are those of Gogianu, Berariu, Bușoniu and Burceanu, "Atari Agents", 2022: please cite it.
# This address has not been tried. A folder with a copy will do too (docs/datasets.md).
datasets:
  dqn_agents:
    layout: atari_agents
    location: https://storage.googleapis.com/bitdefender_ml_artifacts/reinforcement_learning
data:
  origin:
    AirRaid: dqn_agents
    Asteroids: dqn_agents
    Berzerk: dqn_agents
    Bowling: dqn_agents
    ElevatorAction: dqn_agents
    JourneyEscape: dqn_agents
    MontezumaRevenge: dqn_agents
    Pitfall: dqn_agents
    PrivateEye: dqn_agents
    Skiing: dqn_agents
    Solaris: dqn_agents
    Tennis: dqn_agents
    Tutankham: dqn_agents
    Venture: dqn_agents

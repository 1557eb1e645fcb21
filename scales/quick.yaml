# One encoder on one GPU: the paper's backbone, data, epochs and play, in 16 games. docs/quick.md has the reasons.
# It does not cover Far-OOD, and trains no expert.
methods: [random]
baselines: [random] # the paper's own numbers stand in for its methods, which take days to pre-train
scenarios: [offline_bc]
games:
  # Ten ID games, and the Near-OOD games that RL Unplugged has and whose ROMs draw what the data shows.
  finetune: [Atlantis, BattleZone, Breakout, ChopperCommand, Gravitar, Kangaroo, KungFuMaster, MsPacman, Phoenix, Robotank,
             Alien, Asterix, BeamRider, Pong, Riverraid, Seaquest]
  # A method that you pre-train leaves out the games that RL Unplugged lacks.
  exclude: [AirRaid, Asteroids, Berzerk, Bowling, ElevatorAction, JourneyEscape, MontezumaRevenge, Pitfall,
            PrivateEye, Skiing, Solaris, Tennis, Tutankham, Venture]
ablations: []
mode_change: {games: []}

offline_bc: {shared_views: true, view_epochs: 4}
compute: {keep_policies: true}
atc_first_person: {tasks: [vizdoom_defend_the_center], frozen_tasks: [vizdoom_defend_the_center]} # DMLab must be built

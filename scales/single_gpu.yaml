# For one 24 GB card: the 1M set's checkpoints, ResNet-18, and games that RL Unplugged has.
methods: [random, e2e_cnn, curl, atc, bc, cql_d]
games:
  # All of its ID games, 1,000 rows a checkpoint, as in the paper's 1M set.
  exclude: [AirRaid, Asteroids, Berzerk, Bowling, ElevatorAction, JourneyEscape, MontezumaRevenge, Pitfall,
            PrivateEye, Skiing, Solaris, Tennis, Tutankham, Venture]
  # Games whose ROMs draw what the data shows. The fifteen ID games have sound normalisers too.
  finetune: [Atlantis, BattleZone, Boxing, Breakout, ChopperCommand, CrazyClimber, DemonAttack, Enduro, Frostbite,
             Hero, Kangaroo, KungFuMaster, MsPacman, Qbert, SpaceInvaders,
             Alien, Asterix, BeamRider, Pong, Riverraid, Seaquest, far_ood]
ablations: []
mode_change: {games: []}

emulator: {preset: dopamine}
expert:
  rainbow: {updates_per_step: 0.25}
model: {backbone: resnet18_half}
pretrain: {rows: 1000}
offline_bc: {cached_views: 4}
online_rl: {cached_views: 4}
online_ppo: {steps: 5000000}
play: {episodes: 30}
report: {far_ood_normalisers: expert}
compute: {keep_policies: true}
jobs: {per_gpu: 2}

atc_study: {games: [Breakout, Pong, Qbert, Seaquest], atc_updates: 20000, rival_updates: 20000}
atc_control: {tasks: [cartpole_swingup, ball_in_cup_catch], updates: 20000, overrides: {emulator: {preset: fast}}}
atc_first_person: {tasks: [vizdoom_defend_the_center], frozen_tasks: [vizdoom_defend_the_center], updates: 20000}

# Atari 100k: 26 games, 100,000 steps of Rainbow in each, and human-normalised scores. docs/environments.md explains it.
scale: paper
methods: [random]
baselines: [random]
scenarios: [online_rl]
seeds: [0, 1, 2, 3, 4]
games:
  finetune: [Alien, Amidar, Assault, Asterix, BankHeist, BattleZone, Boxing, Breakout, ChopperCommand, CrazyClimber,
             DemonAttack, Freeway, Frostbite, Gopher, Hero, Jamesbond, Kangaroo, Krull, KungFuMaster, MsPacman, Pong,
             PrivateEye, Qbert, RoadRunner, Seaquest, UpNDown]
ablations: []
mode_change: {games: []}
emulator: {preset: atari100k, max_steps: 27000}
online_rl: {steps: 100000, replay_size: 100000}
play: {episodes: 100, epsilon: 0.001}
report: {normalisers: human, held_action_episodes: 0}
paths: {results: results/atari100k}

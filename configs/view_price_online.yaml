# How Rainbow's scores depend on reusing a replayed stack's features. docs/quick.md has the result.
scale: small
emulator: {max_steps: 900}
methods: [atc]
scenarios: [online_rl]
seeds: [0, 1, 2]
games: {finetune: [Breakout]}
online_rl:
  steps: 25000
  learning_starts: 1000
  updates_per_step: 0.5
  lr: 5.0e-4
  gamma: 0.99
  keep_rate: 0.99
  atoms: 51
  support: [-10, 10]
  cached_views: 0
  augmentation: {shift: 4}
  replay_size: 25000
  epsilon_steps: 10000
play: {episodes: 15, epsilon: 0.001}
compute: {keep_policies: false}
ablations: [refreshed4, refreshed16]
variants:
  refreshed4: {methods: [atc], scenarios: [online_rl], overrides: {online_rl: {refreshed_views: 4}}}
  refreshed16: {methods: [atc], scenarios: [online_rl], overrides: {online_rl: {refreshed_views: 16}}}

# Rainbow learns Breakout end to end on one CPU core. docs/small.md has the result.
scale: demo
methods: [e2e_cnn]
scenarios: [online_rl]
seeds: [0]
games: {finetune: [Breakout]}
mode_change: {games: []}
method_settings:
  e2e_cnn: {model: {backbone: tiny_cnn, hidden: 256, latent: 256, head_std: 0.05}}
emulator: {max_steps: 3000}
online_rl:
  steps: 100000
  learning_starts: 2000
  updates_per_step: 0.25
  batch_size: 32
  lr: 5.0e-4
  n_step: 10
  keep_rate: 0.99
  atoms: 51
  support: [-10, 10]
  replay_size: 100000
  epsilon_steps: 30000
  augmentation: {shift: 0, intensity: 0}
play: {episodes: 20, epsilon: 0.001}
report: {held_action_episodes: 5}
paths: {results: results/rainbow_breakout}

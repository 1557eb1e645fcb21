# The open benchmark: a fixed protocol for a laptop, on learnt play that comes with the package. docs/open.md has the
# reasons and the result. A change that alters a score makes it another version.
version: 1
takes: about an hour on two cores
methods: [random, e2e_cnn, atc]
scenarios: [offline_bc]
games:
  pretrain: [Breakout]
  finetune: [Breakout, Pong]
ablations: []
mode_change: {games: []}

emulator: {preset: dopamine, max_steps: 1000} # the player's episodes are cut off there too
data: {origin: open}

model: {backbone: small_cnn, hidden: 256, latent: 128, head_std: 0.1}
pretrain: {runs: [1], checks: 4, epochs: 0.5, batch_size: 64, lr: 1.0e-3}
method_settings:
  e2e_cnn: {model: {backbone: tiny_cnn}} # the same input as the others
offline_bc:
  epochs: 2
  batch_size: 64
  lr: 3.0e-3
  cached_views: 1
  shared_views: true
  augmentation: {shift: 0} # so few updates do not learn to see through shifts
play: {episodes: 10, epsilon: 0.01}
report: {held_action_episodes: 3}
compute: {keep_policies: true}
jobs: {threads: 1, needs_gpu: false, per_gpu: 8, fork_server: true, notices: false}

# The open benchmark: a fixed protocol for a laptop, on PPO trajectories that come with the package. docs/open.md has
# the reasons and the result. A change that alters a score makes it another version.
version: 2
takes: an estimated 5 hours on two cores
methods: [blind, random, random_motion, random_centred, e2e_cnn,
          curl, mae, atc, siammae, r3m, bc, spr, idm, spr_idm, dt, cql_m, cql_d, acro, episode_contrast]
baselines: [random]
scenarios: [offline_bc]
games: # those that pass `python -m benchmarks.open_games`
  pretrain: [Atlantis, BankHeist, Boxing, Breakout, ChopperCommand, Gopher, Krull, Tutankham, UpNDown]
  finetune: [Atlantis, BankHeist, Boxing, Breakout, ChopperCommand, Gopher, Krull, Tutankham, UpNDown,
             Alien, Asterix, Pong, Riverraid, BasicMath, HumanCannonball, Surround]
ablations: []
mode_change: {games: []}

emulator: {preset: dopamine, max_steps: 1000} # the limit applies only where play.segments is turned off
data: {origin: open}
open_data:
  ppo_by_game: # trained for longer than in config.yaml, so that a replayed tape gets a smaller share of their scores
    Asterix: {steps: 2500000, anneal_steps: , gamma: 0.99}
    BasicMath: {steps: 2000000, anneal_steps: , gamma: 0.99}
    Krull: {steps: 1000000, anneal_steps: , gamma: 0.99}
    UpNDown: {steps: 700000, anneal_steps: }

model: {backbone: plain_cnn, hidden: 256, latent: 128, head_std: 0.1}
pretrain: {runs: [1], checks: 4, epochs: 1.7, batch_size: 64, lr: 3.0e-3} # epochs for two stacks with gradients, as in IDM
method_settings:
  e2e_cnn: # it shows what seeing is worth, so it gets frame differences, all the demonstrations and more updates
    model: {backbone: tiny_cnn}
    offline_bc: {transitions: , epochs: 8, lr: 2.0e-3, augmentation: {shift: 0}}
  # Each objective's epochs take about 30 minutes of one core, as benchmarks/open_budget.py measures.
  # A contrastive batch of 96 has about ten negatives from the anchor's game, like the paper's 512 from 50 games.
  curl: {epochs: 2.4, stop_epoch: , batch_size: 96, lr: 1.0e-3}
  mae: {epochs: 0.92, encoder_layers: 1, decoder_layers: 1, lr: 1.0e-3}
  atc: {epochs: 2.5, batch_size: 96, lr: 1.0e-3}
  siammae: {epochs: 0.45, encoder_layers: 1, decoder_layers: 1, lr: 1.0e-3}
  r3m: {epochs: 2.0, batch_size: 96, lr: 1.0e-2}
  bc: {epochs: 3.5, lr: 3.0e-4}
  spr: {epochs: 1.1, batch_size: 16, lr: 3.0e-4}
  idm: {stop_epoch: , lr: 3.0e-3}
  spr_idm: {epochs: 0.49, batch_size: 16, lr: 3.0e-4}
  dt: {epochs: 0.28, batch_size: 8, layers: 1, lr: 3.0e-4}
  cql_m: {epochs: 2.6, lr: 3.0e-3}
  cql_d: # scales/small.yaml says why its returns are short
    {epochs: 2.3, lr: 3.0e-3, n_step: 10, gamma: 0.95, keep_rate: 0.9, atoms: 21, support: [-2, 3]}
  atc_residual: {epochs: 0.2, batch_size: 8, sequence: 8}
  st_dim: {epochs: 1.2}
  vae_t: {epochs: 0.81}
  inverse: {epochs: 0.95}
  pixel_control: {epochs: 1.6, horizon: 22}
  cpc: {epochs: 0.28, batch_size: 8, warm_up: 2, gaps: 5}
  acro: {epochs: 1.6, lr: 1.0e-3}
  episode_contrast: {epochs: 0.28, batch_size: 8, lr: 3.0e-3}
offline_bc:
  runs: [1, 2]
  rows: 10000
  transitions: 10000 # every second one
  epochs: 6.4 # 1,000 updates
  batch_size: 64
  lr: 3.0e-3
  cached_views: 1
  shared_views: true
  augmentation: {shift: 4, intensity: 0}
play: {episodes: 16, epsilon: 0.01, segments: {steps: 1000}}
report: {held_action_episodes: 0} # blind tries every held action
compute: {keep_policies: true}
jobs: {threads: 1, needs_gpu: false, per_gpu: 8, fork_server: true, notices: false}

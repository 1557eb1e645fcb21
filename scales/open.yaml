# The open benchmark: a fixed protocol for a laptop, on learnt play that comes with the package. docs/open.md has the
# reasons and the result. A change that alters a score makes it another version.
version: 1
takes: about 20 minutes on two cores
methods: [random, e2e_cnn, atc]
scenarios: [offline_bc]
games:
  pretrain: [Boxing, Breakout, ChopperCommand, CrazyClimber, Frostbite, Krull, KungFuMaster, MsPacman, Phoenix, Tutankham,
             UpNDown, YarsRevenge]
  finetune: [Boxing, Breakout, ChopperCommand, CrazyClimber, Frostbite, Krull, KungFuMaster, MsPacman, Phoenix, Tutankham,
             UpNDown, Alien, Asterix, Pong, Pooyan, Seaquest, BasicMath, Surround]
ablations: []
mode_change: {games: []}

emulator: {preset: dopamine, max_steps: 1000} # the player's episodes are cut off there too
data: {origin: open}

model: {backbone: small_cnn, hidden: 256, latent: 128, head_std: 0.1}
pretrain: {runs: [1], checks: 4, epochs: 0.25, batch_size: 64, lr: 3.0e-3}
method_settings:
  e2e_cnn: {model: {backbone: tiny_cnn}} # the same input as the others
  # Epochs keep the proportions of config.yaml, but MAE and SiamMAE get only about as much time as the others. Sequences
  # come in smaller batches. The twelve's rates are those that benchmarks/open_rates.py chose.
  curl: {lr: 3.0e-3, stop_epoch: 0.05}
  mae: {epochs: 0.1, encoder_layers: 1, decoder_layers: 1}
  siammae: {epochs: 0.05, encoder_layers: 1, decoder_layers: 1}
  spr: {epochs: 0.0625, batch_size: 16, lr: 1.0e-3}
  idm: {stop_epoch: 0.075, lr: 1.0e-3}
  spr_idm: {epochs: 0.0625, batch_size: 16, lr: 3.0e-3}
  dt: {epochs: 0.03, batch_size: 8, layers: 1, lr: 3.0e-3}
  cql_m: {lr: 1.0e-3}
  cql_d: {lr: 3.0e-3, n_step: 10, gamma: 0.95, keep_rate: 0.9, atoms: 21, support: [-2, 3]} # scales/small.yaml says why
  atc_residual: {epochs: 0.015, batch_size: 8, sequence: 8}
  pixel_control: {horizon: 22}
  cpc: {epochs: 0.0075, batch_size: 8, warm_up: 2, gaps: 5}
offline_bc:
  rows: 500 # of each of five runs: with twenty times as many, an untrained encoder matches the player in half the games
  epochs: 8
  batch_size: 64
  lr: 3.0e-3
  cached_views: 1
  shared_views: true
  augmentation: {shift: 0, intensity: 0} # so few updates do not learn to see through shifts; and seeds then share no luck
play: {episodes: 5, epsilon: 0.01}
report: {held_action_episodes: 3}
compute: {keep_policies: true}
jobs: {threads: 1, needs_gpu: false, per_gpu: 8, fork_server: true, notices: false}

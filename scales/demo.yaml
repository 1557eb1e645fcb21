# The whole paper in miniature, offline, on two cores. It shows that the pipeline works; its rankings are no evidence.
seeds: [0]
games:
  pretrain: [Bowling, Boxing, Breakout, Freeway]
  finetune: [Bowling, Pong, Surround]

variants:
  suboptimal: {methods: [atc, bc], overrides: {pretrain: {checkpoints: [1], rows: 1500}}}
  expert: {methods: [atc, bc], overrides: {pretrain: {checkpoints: [10], rows: 1500}}}
  1m: {methods: [atc, bc], overrides: {pretrain: {rows: 100}}}
  100m: {methods: [atc, bc], overrides: {pretrain: {rows: 1500, epochs: 0.5}}}
  resnet18: {methods: [random, atc, bc], overrides: {model: {backbone: tiny_cnn}}}
mode_change: {games: [Breakout], methods: [random, atc, bc]}

emulator: {preset: dopamine, max_steps: 600}
data:
  origin: {id: teacher, near_ood: teacher, far_ood: teacher, mode_change: teacher}
expert:
  rows: 2000
  model: {backbone: tiny_cnn}
  rainbow: {steps: 20000, learning_starts: 1000, updates_per_step: 0.25, replay_size: 20000, epsilon_from: 1000, epsilon_steps: 10000}
record: {runs: 3, steps_per_checkpoint: 1000, rows: 4000}

model: {backbone: small_cnn, hidden: 128, latent: 64, head_std: 0.1}
pretrain:
  runs: [1]
  checkpoints: [1, 5, 10]
  rows: 500
  held_out: {rows: 100}
  checks: 1
  epochs: 1.5
  batch_size: 64
  lr: 1.0e-3
method_settings:
  curl: {lr: 1.0e-4, stop_epoch: 1}
  mae: {encoder_layers: 1, decoder_layers: 1}
  siammae: {epochs: 1, encoder_layers: 1, decoder_layers: 1}
  spr: {epochs: 0.5, batch_size: 16}
  idm: {stop_epoch: 1}
  spr_idm: {epochs: 0.25, batch_size: 16, lr: 3.0e-4}
  dt: {epochs: 0.2, batch_size: 8, layers: 1}
  atc_residual: {epochs: 0.25, batch_size: 8, sequence: 8, code: 64, hidden: 64}
  st_dim: {code: 64, hidden: 64}
  vae_t: {code: 64, hidden: 64}
  inverse: {hidden: 64}
  pixel_control: {code: 64, horizon: 12}

offline_bc:
  runs: [1]
  rows: 2500
  epochs: 8
  batch_size: 64
  lr: 3.0e-3
  cached_views: 1
  augmentation: {shift: 0} # so few updates do not learn to see through shifts
online_rl:
  steps: 650
  learning_starts: 200
  updates_per_step: 0.25
  batch_size: 16
  lr: 1.0e-3
  epsilon_steps: 400
  cached_views: 1
online_ppo: {steps: 10240, environments: 8, rollout: 32, epochs: 2, lr: 1.0e-3}
play: {episodes: 2}
report: {bootstrap_reps: 2000, held_action_episodes: 2, probe_rows: 800}
compute: {keep_policies: true}
jobs: {threads: 1, needs_gpu: false}

atc_study:
  games: [Boxing, Breakout, Pong]
  wide_backbone: small_cnn
  atc_updates: 150
  rival_updates: 150
  online: {contrast_from: 512, policy_from: 1024, initial_updates: 60, batch_size: 8, sequence: 8}
  overrides:
    model: {backbone: tiny_cnn, latent: 128}
    pretrain: {checkpoints: [10], rows: 2000}
    method_settings:
      st_dim: {batch_size: 32}
      vae_t: {batch_size: 32}
      inverse: {batch_size: 32}
      pixel_control: {batch_size: 32}

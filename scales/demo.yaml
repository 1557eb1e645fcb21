# The whole paper in miniature, offline, on two cores. Its clones learn, but it is far too small to test the paper.
takes: 5 to 9 minutes on two cores
games:
  pretrain: [Breakout, Freeway]
  finetune: [Breakout, Pong, Surround]
limits: # there is no time for everything; each is lifted once you list methods, games or seeds yourself
  online_rl: {methods: [random, atc, bc], seeds: [0]}
  suboptimal: {seeds: [0]}
  expert: {seeds: [0]}
  1m: {seeds: [0]}
  100m: {seeds: [0]}
  resnet18: {seeds: [0]}

variants:
  suboptimal: {methods: [bc], overrides: {pretrain: {checkpoints: [1, 2], rows: 700}}}
  expert: {methods: [bc], overrides: {pretrain: {checkpoints: [9, 10], rows: 700}}}
  1m: {methods: [bc], overrides: {pretrain: {rows: 70}}}
  100m: {methods: [bc], overrides: {pretrain: {rows: 1400, epochs: 0.75}}}
  resnet18: {methods: [bc], overrides: {model: {backbone: tiny_cnn}}}
mode_change: {games: [Breakout], methods: [random]}

emulator: {preset: dopamine, max_steps: 300}
data:
  origin: {id: teacher, near_ood: teacher, far_ood: teacher, mode_change: teacher}
teacher: {epsilon: [1.0, 0.25]} # its slips show a clone how to recover, and how to serve after a miss
expert:
  rows: 2000
  model: {backbone: tiny_cnn}
  rainbow: {steps: 20000, learning_starts: 1000, updates_per_step: 0.25, replay_size: 20000, epsilon_from: 1000, epsilon_steps: 10000}
record: {runs: 3, steps_per_checkpoint: 1000, rows: 4000}

model: {backbone: small_cnn, hidden: 128, latent: 64, head_std: 0.1}
pretrain:
  runs: [1]
  checkpoints: [5, 10]
  rows: 700
  held_out: {rows: 100}
  checks: 1
  epochs: 1.5
  batch_size: 64
  lr: 1.0e-3
method_settings:
  e2e_cnn: {model: {backbone: tiny_cnn}} # the same input as the others
  curl: {lr: 1.0e-4, stop_epoch: 1}
  mae: {encoder_layers: 1, decoder_layers: 1}
  siammae: {epochs: 0.75, encoder_layers: 1, decoder_layers: 1}
  spr: {epochs: 0.5, batch_size: 16}
  idm: {stop_epoch: 1}
  spr_idm: {epochs: 0.25, batch_size: 16, lr: 3.0e-4}
  dt: {epochs: 0.2, batch_size: 8, layers: 1}
  atc_residual: {epochs: 0.25, batch_size: 8, sequence: 8, code: 64, hidden: 64}
  st_dim: {code: 64, hidden: 64}
  vae_t: {code: 64, hidden: 64}
  inverse: {hidden: 64}
  pixel_control: {code: 64, horizon: 12}
  cpc: {epochs: 0.25, batch_size: 8, warm_up: 2, gaps: 5, code: 64}
  episode_contrast: {epochs: 0.25, batch_size: 8}

offline_bc:
  runs: [1]
  rows: 4000
  epochs: 3.5
  batch_size: 64
  lr: 1.0e-2
  cached_views: 1
  shared_views: true
  augmentation: {shift: 0} # so few updates do not learn to see through shifts
online_rl:
  steps: 1500
  learning_starts: 300
  updates_per_step: 0.25
  lr: 2.0e-3
  n_step: 20
  keep_rate: 0.9
  atoms: 21
  support: [-3, 3]
  epsilon_steps: 1000
  cached_views: 1
  augmentation: {shift: 0}
online_ppo: {steps: 10240, environments: 8, rollout: 32, epochs: 2, lr: 1.0e-3}
play: {episodes: 2, epsilon: 0.02}
report: {bootstrap_reps: 2000, held_action_episodes: 1, probe_rows: 800}
compute: {keep_policies: true}
jobs: {threads: 1, needs_gpu: false, per_gpu: 8, fork_server: true, notices: false}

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

# These two show that the studies run. The `small` scale is the first in which their agents learn.
online_sac: {steps: 600, learning_starts: 300, batch_size: 16, hidden: 64, stored_latents: true, evaluation_episodes: 0}
atc_control:
  tasks: [cartpole_swingup]
  frozen_tasks: [cartpole_swingup, ball_in_cup_catch]
  held_out_tasks: [finger_spin]
  shift_tasks: [cartpole_swingup]
  updates: 100
  exceptions: []
  overrides:
    emulator: {preset: fast, max_steps: 125}
    model: {backbone: tiny_cnn}
    play: {episodes: 2}
    pretrain: {rows: 600}
    method_settings: {atc_residual: {batch_size: 32}, vae_t: {batch_size: 16}}
atc_first_person:
  tasks: [vizdoom_basic]
  frozen_tasks: [vizdoom_basic]
  updates: 100
  exceptions: []
  online: {contrast_from: 1024, policy_from: 1280, batch_size: 32}
  overrides:
    model: {backbone: tiny_cnn, latent: 64}
    play: {episodes: 4}
    online_ppo: {steps: 5120, lr: 4.0e-4, reward_scale: 0.01, stagger: 0}
    pretrain: {rows: 1000}
    method_settings: {atc_residual: {batch_size: 32}, pixel_control: {batch_size: 32}}

# Every rule once, in a few minutes. Nothing is learnt.
methods: [random, atc, bc]
seeds: [0]
games:
  pretrain: [Boxing, Breakout]
  finetune: [Breakout, Pong, Surround]

variants:
  suboptimal: {methods: [bc], overrides: {pretrain: {checkpoints: [1], rows: 200}}}
  expert: {methods: [bc], overrides: {pretrain: {checkpoints: [10], rows: 200}}}
  1m: {methods: [bc], overrides: {pretrain: {rows: 50}}}
  100m: {methods: [bc], overrides: {pretrain: {rows: 200, epochs: 0.5}}}
  resnet18: {methods: [bc], overrides: {model: {backbone: tiny_cnn}}}
mode_change: {methods: [bc]}

emulator: {preset: dopamine, max_steps: 250}
data:
  origin: {id: teacher, near_ood: teacher, far_ood: expert, mode_change: teacher}
expert:
  rows: 100
  model: {backbone: tiny_cnn}
  rainbow: {steps: 150, learning_starts: 100, updates_per_step: 0.25, replay_size: 200, epsilon_from: 100, epsilon_steps: 50}
record: {runs: 3, steps_per_checkpoint: 20, rows: 200}

model: {backbone: small_cnn, hidden: 64, latent: 32, head_std: 0.1}
pretrain:
  runs: [1]
  checkpoints: [1, 10]
  rows: 100
  held_out: {rows: 50}
  checks: 1
  epochs: 1
  batch_size: 32
method_settings:
  mae: {encoder_layers: 1, decoder_layers: 1}
  siammae: {encoder_layers: 1, decoder_layers: 1}
  spr: {epochs: 0.25, batch_size: 8}
  spr_idm: {epochs: 0.25, batch_size: 8}
  dt: {epochs: 0.25, batch_size: 8, layers: 1}
  atc_residual: {epochs: 0.25, batch_size: 8, sequence: 2, code: 64, hidden: 64}
  st_dim: {code: 64, hidden: 64}
  vae_t: {code: 64, hidden: 64}
  inverse: {hidden: 64}
  pixel_control: {code: 64, horizon: 4}
  cpc: {epochs: 0.25, batch_size: 4, warm_up: 1, gaps: 2, code: 32}
  episode_contrast: {epochs: 0.25, batch_size: 8, sequence: 4}

offline_bc: {runs: [1], rows: 200, epochs: 2, batch_size: 32, cached_views: 1}
online_rl: {steps: 80, learning_starts: 60, updates_per_step: 0.5, batch_size: 8, replay_size: 100, epsilon_steps: 80}
online_ppo: {steps: 512, environments: 2, rollout: 32, epochs: 1, minibatches: 2}
play: {episodes: 1}
report: {bootstrap_reps: 200, held_action_episodes: 1, far_ood_normalisers: expert}
compute: {keep_policies: true}
jobs: {threads: 1, needs_gpu: false, fork_server: true}

atc_study:
  games: [Breakout, Pong]
  objectives: [atc_residual, st_dim]
  wide_backbone: small_cnn
  atc_updates: 4
  rival_updates: 4
  shift_chances: [0, 0.1]
  online: {contrast_from: 64, policy_from: 128, updates: 2, initial_updates: 3, replay_size: 200, batch_size: 4, sequence: 4}
  overrides:
    model: {backbone: tiny_cnn, latent: 32}
    pretrain: {checkpoints: [10], rows: 100}
    method_settings:
      st_dim: {batch_size: 8}
      vae_t: {batch_size: 8}
      inverse: {batch_size: 8}
      pixel_control: {batch_size: 8}

online_sac: {steps: 40, learning_starts: 30, batch_size: 8, hidden: 32, evaluate_every: 20, evaluation_episodes: 1}
atc_control:
  tasks: [cartpole_swingup]
  frozen_tasks: [cartpole_swingup]
  held_out_tasks: [finger_spin]
  shift_tasks: [cartpole_swingup]
  updates: 3
  exceptions: []
  overrides:
    emulator: {preset: fast, max_steps: 15}
    play: {episodes: 1}
    pretrain: {rows: 40}
    method_settings: {atc_residual: {batch_size: 8}, vae_t: {batch_size: 4}}

atc_first_person:
  tasks: [vizdoom_basic]
  frozen_tasks: [vizdoom_basic]
  shift_chances: [0, 0.1]
  updates: 3
  exceptions: []
  online: {contrast_from: 256, policy_from: 320, updates: 1, replay_size: 400, batch_size: 8}
  overrides:
    model: {latent: 32}
    play: {episodes: 1}
    online_ppo: {stagger: 5, reward_scale: 0.01}
    pretrain: {rows: 100}
    method_settings: {atc_residual: {batch_size: 8}, cpc: {batch_size: 4}, pixel_control: {batch_size: 8}}

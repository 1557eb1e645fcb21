# A real experiment for a laptop, offline. Every game in it is learnt, and docs/small.md has the result.
takes: about 40 minutes on two cores
methods: [random, e2e_cnn, curl, atc, bc, cql_d]
games:
  pretrain: [Bowling, Boxing, Breakout, Freeway]
  # Boxing, Asterix and HumanCannonball have teachers too, but no method learns them here. Bowling is learnt by heart.
  finetune: [Breakout, Freeway, Pong, Seaquest, BasicMath, Surround]
limits: # each is lifted once you list methods or games yourself
  online_rl: {methods: [random, atc, bc], games: [Breakout]}
ablations: []
mode_change: {games: []}

emulator: {preset: dopamine, max_steps: 500}
data:
  origin: {id: teacher, near_ood: teacher, far_ood: teacher, mode_change: teacher}

model: {backbone: small_cnn, hidden: 256, latent: 128, head_std: 0.1}
pretrain:
  runs: [1, 2]
  checkpoints: [1, 3, 5, 7, 10]
  rows: 1000
  held_out: {rows: 250}
  checks: 4
  epochs: 4
  batch_size: 64
  lr: 1.0e-3
method_settings:
  e2e_cnn: {model: {backbone: tiny_cnn}} # the same input as the others
  curl: {lr: 1.0e-4, stop_epoch: 2}
  # Its distribution of returns starts flat. With the paper's settings a backup narrows it by only 3%, and the moving
  # average passes on about one backup in 100 updates. So in a short training the targets stay flat, and the backbone
  # learns to ignore the frames. These let returns spread sooner, and were chosen by looking at the pre-trained encoder.
  cql_d: {lr: 3.0e-4, n_step: 10, gamma: 0.95, keep_rate: 0.9, atoms: 21, support: [-2, 3]}
  atc_residual: {epochs: 0.5, batch_size: 8, sequence: 8}
  pixel_control: {horizon: 22}
  cpc: {epochs: 0.5, batch_size: 8, warm_up: 2, gaps: 5}
  episode_contrast: {epochs: 0.5, batch_size: 8}

offline_bc:
  runs: [1, 2]
  rows: 12000
  epochs: 10
  batch_size: 64
  lr: 3.0e-3
  cached_views: 1
  shared_views: true
  augmentation: {shift: 0} # so few updates do not learn to see through shifts
online_rl:
  steps: 18000
  learning_starts: 1000
  updates_per_step: 0.25
  lr: 1.0e-3
  keep_rate: 0.95
  atoms: 21
  support: [-1, 4]
  gamma: 0.97
  epsilon_steps: 8000
  cached_views: 1
  augmentation: {shift: 0}
online_ppo:
  steps: 60000
  rollout: 32
  epochs: 3
  lr: 5.0e-4
  ratio_clip: 0.2
  gamma: 0.95
  gae_lambda: 0.9
  centre_features: true # most of a frame never changes, and in so few steps that part drowns the rest
play: {episodes: 8, epsilon: 0.01}
report: {held_action_episodes: 3}
compute: {keep_policies: true}
jobs: {threads: 1, needs_gpu: false, per_gpu: 8, fork_server: true, notices: false}

atc_study:
  games: [Breakout, Pong]
  wide_backbone: small_cnn
  atc_updates: 1500
  rival_updates: 1500
  online: {contrast_from: 2000, policy_from: 8000, initial_updates: 600, batch_size: 16, sequence: 8}
  overrides:
    model: {backbone: tiny_cnn, latent: 256}
    pretrain: {checkpoints: [10], rows: 10000}
    method_settings:
      st_dim: {batch_size: 64}
      vae_t: {batch_size: 64}
      inverse: {batch_size: 64}
      pixel_control: {batch_size: 64}

atc_first_person:
  tasks: [vizdoom_basic]
  frozen_tasks: [vizdoom_basic]
  updates: 600
  exceptions: [{only: data, overrides: {online_ppo: {steps: 10000}}}] # a good agent's episodes are too short to learn from
  online:
    contrast_from: 2048
    policy_from: 4096
    updates: 8
    future: 1
    batch_size: 64
    code: 64
    hidden: 128
    shift_chance: 0.1 # with every frame shifted, so few updates leave some seeds' encoders useless
  overrides:
    play: {episodes: 20}
    model: {backbone: tiny_cnn, latent: 128}
    augmentation: {shift: 1}
    online_ppo:
      steps: 50000
      environments: 8
      epochs: 3
      anneal_lr: true
      clip: 0.5
      gamma: 0.9
      gae_lambda: 0.8
      lr: 4.0e-4
      reward_scale: 0.01
      stagger: 0
    pretrain: {rows: 10000}
    method_settings:
      atc_residual: {batch_size: 64}
      cpc: {batch_size: 32, warm_up: 2, gaps: 5, reward_scale: 0.01}
      pixel_control: {batch_size: 64, horizon: 8}

# With the paper's trunk, temperature and discount, and a batch of 32, RAD-SAC is still at random after 7,000 steps.
online_sac:
  steps: 9000
  learning_starts: 2000
  batch_size: 64
  hidden: 256
  gamma: 0.95
  keep_rate: 0.95
  temperature: 0.005 # early rewards are so rare that the paper's 0.1 keeps the policy random for long
  temperature_lr: 3.0e-4
  stored_latents: true
  latent_shift: 0.25
  evaluation_episodes: 1
atc_control:
  tasks: [finger_spin]
  frozen_tasks: [finger_spin, ball_in_cup_catch]
  held_out_tasks: [cartpole_swingup]
  shift_tasks: [finger_spin]
  updates: 1500
  online: {code: 64, hidden: 128}
  exceptions: []
  overrides:
    emulator: {preset: fast}
    model: {backbone: tiny_cnn}
    augmentation: {shift: 2}
    play: {episodes: 5}
    pretrain: {rows: 6000}
    method_settings: {atc_residual: {batch_size: 64}, vae_t: {batch_size: 32}}

# Which overlay from scales/ shrinks this file: test, demo, small, open, overnight, quick or single_gpu.
# `paper` is this file as it stands.
# Left empty, it is demo on one machine, paper under the SLURM profile, and quick for atari_pb.evaluate on a GPU.
scale:

# Later layers win: this file < the scale's overlay < --configfile < --config.
# Maps are merged key by key, and lists are replaced. docs/settings.md explains every key.

# ---------------------------------------------------------------- what is compared

methods: [random, e2e_resnet, e2e_cnn, curl, mae, atc, siammae, r3m, bc, spr, idm, spr_idm, dt, cql_m, cql_d]
baselines: [random, atc] # run too whenever an objective or an encoder of your own is listed
scenarios: [offline_bc, online_rl] # there are also online_ppo, and online_sac for continuous actions
seeds: [0, 1, 2] # of fine-tuning

games: # names of games, or the groups id, near_ood and far_ood
  pretrain: [id]
  finetune: [id, near_ood, far_ood]
  exclude: [] # left out of both lists

limits: {} # by scenario or variant, a part to run instead of all, such as {online_rl: {methods: [atc], seeds: [0]}}

ablations: [suboptimal, expert, 1m, 100m, resnet18] # which of the variants below are run

# A variant reruns some methods with other settings. It may override pretrain, method_settings, model, augmentation,
# the scenarios' own settings, and games.pretrain.
variants:
  suboptimal:
    methods: [curl, atc, bc, cql_d]
    scenarios: [offline_bc]
    overrides: {pretrain: {checkpoints: [1, 2], rows: 50000}}
  expert:
    methods: [curl, atc, bc, cql_d]
    scenarios: [offline_bc]
    overrides: {pretrain: {checkpoints: [9, 10], rows: 50000}}
  1m:
    methods: [curl, atc, bc, cql_d]
    scenarios: [offline_bc]
    overrides: {pretrain: {rows: 1000}}
  100m:
    methods: [curl, atc, bc, cql_d]
    scenarios: [offline_bc]
    overrides: {pretrain: {rows: 100000, epochs: 10}}
  resnet18:
    methods: [random, e2e_resnet, curl, atc, bc, cql_d]
    scenarios: [offline_bc]
    overrides: {model: {backbone: resnet18_half}}

mode_change: # fine-tuning in another mode of a pre-training game (Appendix C.1)
  games: [id] # a group means its games that are in games.finetune and have a mode in Table 17
  methods: # empty for all of them

# ---------------------------------------------------------------- emulator and data

emulator:
  preset: atari_pb # how the paper was scored; dopamine is how the data was made, and atc is the ATC study's
  max_steps: 27000 # an episode is cut off here
  roms: # a folder of <game>.bin files to prefer to ale-py's (docs/data.md)

data:
  # Who played each game: download, open, teacher, record, expert, or a name from `datasets`.
  # A game's own entry beats its distribution's. `origin: open` is for all games, and needs no download.
  origin: {id: download, near_ood: download, far_ood: expert, mode_change: expert}
  # Each downloaded game comes from the first source that has it: a folder, an http(s):// URL or a gs:// URL.
  sources:
    - {layout: dqn_replay, location: "https://storage.googleapis.com/atari-replay-datasets/dqn"}
    - {layout: rl_unplugged, location: "https://storage.googleapis.com/rl_unplugged/atari_episodes_ordered"}
  last_checkpoints: [50, 49, 48] # a run's last checkpoint is the first of these that is there and long enough
  exclude_runs: {} # such as {Breakout: [5]}
  retries: 5
  backoff_seconds: 1 # doubled after each failure
  timeout_seconds: 60

datasets: {} # data of your own, by name (docs/datasets.md), such as:
#  mine: {layout: npz, location: data/mine, actions: minimal} # or minari, dqn_replay, rl_unplugged, atari_pb, atari_agents
#  my_agent: {policy: "examples/sb3_policy.py:policy"}

environments: {} # tasks of your own, by name (docs/environments.md), such as:
#  cartpole: {id: CartPole-v1}
#  maze: {make: "maze.py:make"}

open_data: # PPO on the console's memory (docs/open-data.md). The shipped logs serve only while these stay as they are.
  rows: 10000 # of a log, at least
  temperature: 0.2 # of the player's actions in a log
  seed: 0
  width: 256
  ppo_by_game: # where a game's training differs from ppo; with anneal_steps, it stops before its rate has fallen to 0
    Alien: {steps: 3000000, environments: 64, epochs: 4, clip_rewards: false, reward_scale: 0.02}
    Asterix: {steps: 1200000, anneal_steps: 5000000}
    BankHeist: {steps: 600000}
    BasicMath: {steps: 900000, anneal_steps: 5000000}
    Boxing: {steps: 200000, anneal_steps: 5000000}
    Breakout: {steps: 1200000, anneal_steps: 5000000}
    ChopperCommand: {steps: 400000, anneal_steps: 5000000}
    CrazyClimber: {steps: 300000, anneal_steps: 5000000}
    Frostbite: {steps: 300000, anneal_steps: 5000000}
    HumanCannonball: {steps: 1200000, anneal_steps: 5000000}
    Krull: {steps: 200000, anneal_steps: 5000000}
    KungFuMaster: {steps: 200000, anneal_steps: 5000000}
    Pooyan: {steps: 1500000, clip_rewards: false, reward_scale: 0.01}
    Riverraid: {steps: 700000}
    Surround: {steps: 2000000}
    Tutankham: {steps: 200000, anneal_steps: 5000000}
    UpNDown: {steps: 100000, anneal_steps: 5000000}
    YarsRevenge: {steps: 100000, anneal_steps: 5000000}
  ppo:
    steps: 1000000
    environments: 32
    rollout: 32
    epochs: 3
    minibatches: 4
    lr: 7.0e-4
    betas: [0.9, 0.99]
    eps: 1.0e-5
    clip: 0.5
    ratio_clip: 0.2
    gamma: 0.98
    gae_lambda: 0.9
    value_weight: 0.5
    entropy_weight: 0.01
    normalise_advantages: true
    episodic_life: true

teacher: # scripted players, whose epsilon falls in a line from checkpoint 0 to last_checkpoint
  epsilon: [1.0, 0.05]
  last_checkpoint: 10

expert: # Rainbow-2M: plays the Far-OOD games and the changed modes
  rows: 50000 # its last steps are the demonstrations
  model: {backbone: nature_cnn, neck: flat}
  rainbow: # where it differs from online_rl
    steps: 2000000
    learning_starts: 20000
    updates_per_step: 1
    eps: 1.5e-4
    replay_size: 1000000
    epsilon_from: 20000
    epsilon_steps: 1000000

record: # the expert's agent, as a stand-in for DQN Replay
  runs: 5
  steps_per_checkpoint: 1000000 # checkpoint n is logged from step n times this on
  last_checkpoint: 10
  rows: 100000 # logged at each checkpoint

# ---------------------------------------------------------------- model and pre-training

model:
  backbone: resnet50 # or resnet18, resnet18_half, nature_cnn, small_cnn and more (docs/backbones.md)
  # Your own is FILE.py:FUNCTION, timm:NAME or an encoder file (docs/backbones.md).
  arguments: {} # for that function, or for timm
  neck: spatial # or flat
  hidden: 1024
  latent: 512 # also the transformers' width
  head_std: 1.0 # of the per-game heads' first weights

augmentation:
  shift: 4
  intensity: 0.05

pretrain:
  dataset: # in place of data.origin, for pre-training alone; a method's own settings may name another
  seeds: [0]
  runs: [1, 2]
  checkpoints: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10] # the original bucket's file numbers, which start at 0
  rows: 10000 # from the start of each checkpoint
  held_out: {run: 3, checkpoint: 5, rows: 1000} # for the held-out loss; empty for none
  checks: 10 # how often that loss and the effective rank are measured
  # A method's own settings may override any of these:
  epochs: 100
  stop_epoch: # stop early, without shortening the schedule
  batch_size: 512
  lr: 3.0e-4
  weight_decay: 1.0e-5
  betas: [0.9, 0.999]
  eps: 1.0e-8
  clip: 0.5 # on the gradient's norm; empty for none
  warmup: 0.1 # the share of steps in which the rate rises
  lr_floor: 0.1 # the first and the last rate, as a share of lr

method_settings: # docs/objectives.md explains each; docs/extending.md adds your own
  random: {} # `methods` may also list the controls blind, random_motion and random_centred
  e2e_resnet: {frozen: false}
  e2e_cnn: {frozen: false, model: {backbone: nature_cnn, neck: flat}}
  curl: {lr: 3.0e-6, stop_epoch: 20, keep_rates: [0.99, 0.999]}
  mae:
    weight_decay: 0.05
    betas: [0.9, 0.95]
    clip:
    mask_ratio: 0.9
    encoder_layers: 3
    decoder_layers: 4
    heads: 4
    mlp_ratio: 4
  atc: {future: 3, keep_rates: [0.99, 0.999]}
  siammae:
    weight_decay: 0.05
    betas: [0.9, 0.95]
    clip:
    future: [1, 3]
    mask_ratio: 0.95
    encoder_layers: 3
    decoder_layers: 4
    heads: 4
    mlp_ratio: 4
  r3m: {future: 3, far_future: 6, keep_rates: [0.99, 0.999]}
  bc: {}
  spr: {epochs: 25, batch_size: 128, weight_decay: 1.0e-4, steps: 4, keep_rates: [0.99, 0.999]}
  idm: {stop_epoch: 30}
  spr_idm: {epochs: 25, batch_size: 128, lr: 3.0e-5, steps: 4, keep_rates: [0.99, 0.999]}
  dt:
    epochs: 12
    batch_size: 64
    lr: 1.0e-4
    weight_decay: 0.05
    betas: [0.9, 0.95]
    steps: 8
    reward_scale: 0.01
    layers: 4
    heads: 4
    mlp_ratio: 4
  cql_m: {lr: 1.0e-4, betas: [0.9, 0.95], eps: 1.5e-4, n_step: 3, gamma: 0.99, alpha: 0.1, keep_rate: 0.99}
  cql_d:
    lr: 1.0e-4
    betas: [0.9, 0.95]
    eps: 1.5e-4
    n_step: 3
    gamma: 0.99
    alpha: 0.1
    keep_rate: 0.99
    atoms: 51
    support: [-10, 10]
  # The ATC study's objectives, which `methods` may list too. A row of the first is a whole sequence.
  atc_residual:
    {epochs: 6, batch_size: 32, sequence: 16, future: 3, code: 256, hidden: 512, shift_chance: 0.1, keep_rate: 0.99}
  st_dim: {future: 3, code: 256, hidden: 512, keep_rate: 0.99}
  vae_t: {future: 3, code: 256, hidden: 512, kl_weight: 0.1}
  inverse: {future: 1, hidden: 512, entropy_weight: 0.01, shift_chance: 1.0}
  pixel_control: {code: 256, gamma: 0.9, horizon: 44} # later changes weigh under 1% together
  cpc: {epochs: 3, batch_size: 32, warm_up: 16, gaps: 15, code: 256}
  # Two objectives from neither paper. A row of the second is a whole sequence.
  acro: {future: 5}
  episode_contrast: {epochs: 12, batch_size: 64, future: 1, sequence: 8, temperature: 0.3, shift_chance: 0.5}

# ---------------------------------------------------------------- fine-tuning and play

offline_bc:
  runs: [1, 2, 3, 4, 5]
  rows: 10000 # from the start of each run's last checkpoint
  transitions: # clone only this many of those rows, spread evenly; empty for all
  held_out_run: # for held_out_accuracy; empty finds one, unless that would cost a download
  epochs: 100
  updates: # in place of epochs, to train as long on few demonstrations as on many
  batch_size: 512
  lr: 1.0e-3
  weight_decay: 1.0e-4
  betas: [0.9, 0.999]
  eps: 1.0e-8
  clip: 0.5
  warmup: 0.1
  lr_floor: 0.1
  cached_views: 0 # K encodes K augmented views of each frame once; 0 augments and encodes afresh every time
  view_epochs: 1 # above 1, one view of each frame serves this many epochs, and replaces cached_views
  shared_views: false # the seeds of one frozen encoder and game share their views, and one job
  augmentation: {} # where it differs from the one above

online_rl:
  steps: 50000
  learning_starts: 2000
  updates_per_step: 2 # 0.25 is one update every fourth step
  batch_size: 32
  lr: 1.0e-4
  betas: [0.9, 0.999]
  eps: 1.5e-5
  clip: 10
  gamma: 0.99
  n_step: 10
  atoms: 51
  support: [-10, 10]
  dueling: true
  keep_rate: 0.99 # of the target network, after each update
  replay_size: 50000
  priority_exponent: 0.5
  priority_correction: [0.4, 1.0]
  epsilon: [1.0, 0.02] # falls in a line for epsilon_steps, from step epsilon_from on
  epsilon_from: 0
  epsilon_steps: 50000
  cached_views: 0
  refreshed_views: 0 # K keeps one view of each frame, encodes K of them afresh at each step, and replaces cached_views
  augmentation: {}

online_ppo: # Table 2 of the ATC study
  steps: 25000000 # rounded up to whole iterations, of environments x rollout steps
  environments: 16
  rollout: 128
  epochs: 4
  minibatches: 4
  lr: 2.5e-4
  anneal_lr: true # it falls in a line to 0
  betas: [0.9, 0.999]
  eps: 1.0e-8
  clip: 10000 # on the gradient's norm
  ratio_clip: 0.1
  gamma: 0.99
  gae_lambda: 0.95
  value_weight: 1.0
  entropy_weight: 0.01
  lstm: false
  reward_scale: 1
  stagger: 0 # each environment first takes up to this many random steps
  centre_features: false # subtract their running mean, where the backbone never trains
  normalise_advantages: false # to mean 0 and spread 1 in each rollout
  episodic_life: false # a lost life ends the return

online_sac: # Table 1 of the ATC study; for continuous actions
  steps: 260000
  learning_starts: 10000
  warm_up_noise: 0.75
  replay_size: 100000
  batch_size: 256
  lr: 1.0e-3
  betas: [0.9, 0.999]
  eps: 1.0e-8
  clip:
  gamma: 0.99
  latent: 50
  hidden: 1024
  temperature: 0.1
  temperature_lr: 1.0e-4
  temperature_betas: [0.5, 0.999]
  actor_every: 2 # updates; the temperature and the targets too
  keep_rate: 0.99
  encoder_keep_rate: 0.95
  stored_latents: false # on a frozen encoder, replay its feature maps, shifted by up to latent_shift cells
  latent_shift: 1
  evaluate_every: 1000
  evaluation_episodes: 10 # for the curve; with 0 it shows the training episodes

play:
  episodes: 100
  epsilon: 0.001
  segments: # on open data, {steps: 400} starts each episode in the middle of a held-out one (docs/open-data.md)

report:
  name: # a named report goes into results/reports/NAME/, and leaves the main one alone
  encoder_luck: [0.007, 0.077] # the spread between one method's encoders, in all games and in each (docs/reports.md)
  bootstrap_reps: 5000 # for the paper's figures
  far_ood_normalisers: paper # or expert: your own expert's score, and a measured random agent's
  normalisers: data # or human, as Atari 100k is reported
  held_action_episodes: 3 # for each policy that holds one action; 0 to leave them out
  probe_rows: 2500 # of each game's demonstrations, for `snakemake probes`

# ---------------------------------------------------------------- `snakemake atc` (docs/atc.md)

atc_study:
  games: [Alien, Breakout, Frostbite, Gravitar, Pong, Qbert, Seaquest, SpaceInvaders]
  arms: [ppo, decoupled, auxiliary, initialised] # trained online, from nothing
  objectives: [random, atc_residual, st_dim, vae_t, inverse, pixel_control] # pre-trained on one game, and frozen
  multi_game: atc_residual # also pre-trained on all games, wider, and on all but one; empty for none
  wide_backbone: atc_cnn_wide
  atc_updates: 50000 # of atc_residual's pre-training
  rival_updates: 100000 # of any other objective's
  shift_chances: [0, 0.1, 1] # with which atc_residual is also pre-trained
  online: # Algorithm 1, with Tables 4 and 6
    contrast_from: 50000 # steps before the encoder's first update
    policy_from: 100000 # steps of random actions before PPO's
    updates: 6 # an iteration
    anneal_updates: true # they fall quadratically to 0
    prioritised: false
    initial_updates: 10000 # instead, in the arm `initialised`: once, at policy_from
    replay_size: 100000
    batch_size: 32 # sequences
    sequence: 16
    future: 3
    code: 256
    hidden: 512
    shift_chance: 0.1
    keep_rate: 0.99
    lr: 1.0e-3 # falls on a half cosine to 0
    clip: 10
  overrides: # where this study's settings differ from those above
    emulator: {preset: atc}
    model: {backbone: atc_cnn, neck: flat, latent: 512}
    augmentation: {shift: 4, intensity: 0}
    pretrain:
      {runs: [1], checkpoints: [15], rows: 125000, held_out: null, lr: 1.0e-3, weight_decay: 0, clip: 10, warmup: 0.01, lr_floor: 0}
    method_settings:
      atc_residual: {warmup: 0.02}
      st_dim: {batch_size: 64}
      vae_t: {batch_size: 128}
      inverse: {batch_size: 256}
      pixel_control: {batch_size: 512}

# ---------------------------------------------------------------- `snakemake atc_control` (docs/atc.md)

atc_control:
  tasks: [ball_in_cup_catch, cartpole_swingup, cartpole_swingup_sparse, cheetah_run, hopper_hop, walker_walk]
  arms: [rad_sac, detached, random] # trained online in those tasks
  frozen_tasks: [ball_in_cup_catch, cartpole_swingup, cheetah_run, walker_walk]
  objectives: [atc_residual, augmented_contrast, vae_t] # pre-trained on one of those, and frozen
  multi_task: atc_residual # also pre-trained on all four; empty for none
  held_out_tasks: [cartpole_swingup_sparse, finger_spin, hopper_hop, pendulum_swingup] # that encoder is tried here too
  shift_tasks: [walker_walk] # the first objective's encoder, with each kind of shift
  updates: 50000 # of pre-training
  online: {updates: 1, code: 128, hidden: 512, keep_rate: 0.99, lr: 1.0e-3, clip: 10} # Tables 4 and 5
  overrides: # where this study's settings differ from those above
    emulator: {preset: faithful, max_steps: 1000}
    model: {backbone: control_cnn}
    augmentation: {shift: 4, intensity: 0}
    play: {episodes: 10, epsilon: 0}
    pretrain: {rows: 50000, held_out: null, lr: 1.0e-3, weight_decay: 0, clip: 10, warmup: 0.02, lr_floor: 0}
    method_settings:
      atc_residual: {batch_size: 256, sequence: 1, future: 1, code: 128, hidden: 512, shift_chance: 1}
      augmented_contrast: {like: atc_residual, label: Augmented Contrast, data_type: image, future: 0, hidden: null}
      vae_t: {batch_size: 128, future: 1, code: 128, hidden: 512, deep_decoder: true}
  exceptions: # later ones win; a scale replaces the whole list
    - {tasks: [cheetah_run], overrides: {online_sac: {lr: 2.0e-4, batch_size: 512}, atc_control: {online: {updates: 2}}}}
    - {tasks: [pendulum_swingup], overrides: {online_sac: {batch_size: 512, steps: 410000}}}
    - {tasks: [cartpole_swingup], overrides: {online_sac: {steps: 47500}}}
    - {tasks: [ball_in_cup_catch], overrides: {online_sac: {steps: 85000}}}
    - {tasks: [finger_spin], overrides: {online_sac: {steps: 210000}}}
    - {tasks: [cartpole_swingup_sparse], overrides: {online_sac: {steps: 210000}}}
    - {tasks: [hopper_hop], overrides: {online_sac: {steps: 410000}}}
    - {only: frozen, overrides: {model: {backbone: control_cnn_kaiming}}}
    - {only: data, overrides: {online_sac: {learning_starts: 5000}}}

# ---------------------------------------------------------------- `snakemake atc_first_person` (docs/atc.md)

atc_first_person:
  tasks: [explore_goal_locations_small, lasertag_three_opponents_small] # DMLab's; configs/vizdoom.yaml has stand-ins
  arms: [ppo, auxiliary, detached, prioritised, doubled]
  frozen_tasks: [explore_goal_locations_small, lasertag_three_opponents_small]
  objectives: [atc_residual, cpc, pixel_control]
  shift_chances: [0, 0.1, 1]
  updates: 50000
  online: # Tables 4 and 7
    contrast_from: 50000
    policy_from: 100000
    updates: 2
    anneal_updates: false
    initial_updates: 0
    replay_size: 100000
    batch_size: 512
    sequence: 1
    future: 3
    code: 256
    hidden: 512
    shift_chance: 1
    keep_rate: 0.99
    lr: 1.0e-3
    clip: 10
  overrides:
    emulator: {max_steps: 3600}
    model: {backbone: dmlab_cnn, neck: flat, latent: 256}
    augmentation: {shift: 4, intensity: 0}
    play: {episodes: 16, epsilon: 0}
    online_ppo: # where Table 3 differs from Table 2
      {lstm: true, epochs: 1, minibatches: 2, anneal_lr: false, clip: 100, gae_lambda: 0.97, value_weight: 0.5, stagger: 3000}
    pretrain: {rows: 125000, held_out: null, lr: 1.0e-3, weight_decay: 0, clip: 10, warmup: 0.02, lr_floor: 0}
    method_settings:
      atc_residual: {batch_size: 512, sequence: 1, future: 3, code: 256, hidden: 512, shift_chance: 0.1}
      cpc: {clip: 1000}
      pixel_control: {batch_size: 512, border: 0, deep_decoder: true}
  exceptions:
    - tasks: [lasertag_three_opponents_small, vizdoom_defend_the_center]
      overrides: {online_ppo: {entropy_weight: 3.0e-4}, pretrain: {lr: 3.0e-4}, atc_first_person: {updates: 150000}}
    - {tasks: [vizdoom_basic], overrides: {online_ppo: {reward_scale: 0.01}}}
    - {only: data, overrides: {online_ppo: {steps: 5000000}}} # "partially trained"

# ---------------------------------------------------------------- where and how (no part of any file's name)

paths:
  results: results
  data: # downloads and slices; empty for the results folder

compute:
  device: auto # or cuda, mps, cpu
  precision: auto # bf16 on a GPU that has it, fp16 on an older one, and mostly fp32 on a CPU; fp32 turns TF32 off
  channels_last: auto # on CUDA, auto times the backbone both ways as a job starts; or true, false
  fused_optimiser: true
  compile: auto # torch.compile on the backbone, in long jobs on a GPU; or true, false
  cuda_graphs: true # launch an update of the heads as one graph, for as long as that agrees with the eager update
  prefetch: 2 # batches read ahead, each by a thread, on a GPU
  micro_batch: 256 # stacks of frames per backward pass, or empty for all; the gradient stays that of the whole batch
  unpack_gb: 1 # data that is no larger is unpacked into memory once
  cache_device_gb: auto # frames, replay and cached views fill this much of the GPU; auto is half of a job's share
  cache_memory_gb: 8 # cached views then fill this much memory, and then the disk
  cache_limit_gb: 20 # a network of your own whose views would take more is refused
  save_every_minutes: 10 # resume state
  keep_policies: false # for atari_pb.load_policy; at this scale they take 11 MB a run, or 105 MB if unfrozen

jobs:
  threads: 4 # of each training job
  gpus_per_pretraining: 1 # processes that share one pre-training job
  nodes_per_pretraining: 1 # under SLURM; each has gpus_per_pretraining
  per_gpu: 1 # jobs at a time on one of this machine's GPUs
  runs_per_job: auto # runs of one frozen encoder that step together; auto fills the device
  downloads: 4 # at a time
  needs_gpu: true # refuse to train without a GPU
  fork_server: false # one process imports torch for all jobs, which pays where they are short; Linux only
  notices: true # false shows one line of progress in place of Snakemake's notice of each job

cluster: # under the SLURM profile; empty means the cluster's default
  account:
  partition:
  gpu_partition: # empty for the same as partition
  longest_minutes: 2880 # no job asks for more; one that runs out goes on from its resume state
  most_memory_mb: # no job asks for more
  ask_for_limits: true # keep within the partition's time and memory too, as scontrol shows them
  tflops: 30 # what one GPU keeps up in training, which sizes the requests for time
  gpu_memory_gb: 40 # of one GPU, which sizes the groups of runs
  download_on_login_node: true # for clusters whose compute nodes have no network

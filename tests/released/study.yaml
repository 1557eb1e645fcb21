# The study behind the fixtures: every stored format, and every kind of training, as small as they go.
scale: test
methods: [random, e2e_cnn, atc, mine, theirs]
baselines: []
scenarios: [offline_bc, online_rl, online_ppo]
games: {pretrain: [Breakout], finetune: [Breakout]}
ablations: []
mode_change: {games: []}
emulator: {max_steps: 60}
data:
  origin: {Breakout: teacher, Pong: download, Surround: expert}
  sources: [{layout: dqn_replay, location: mirror}]
expert: {rows: 40, rainbow: {steps: 70, learning_starts: 40, replay_size: 60, atoms: 5, batch_size: 4}}
model: {backbone: tiny_cnn, hidden: 8, latent: 4}
pretrain: {checkpoints: [10], rows: 60, batch_size: 8, held_out: {rows: 20}}
method_settings:
  e2e_cnn: {model: {backbone: tiny_cnn, neck: spatial}}
  mine: {objective: examples/time_order.py, hidden: 4}
  theirs: {encoder: "net.py:build"}
offline_bc: {rows: 60, batch_size: 8}
online_rl: {steps: 70, learning_starts: 40, atoms: 5, batch_size: 4, replay_size: 60, cached_views: 2}
online_ppo: {steps: 128, rollout: 16}
play: {episodes: 2, epsilon: 0.2}
report: {probe_rows: 40}
compute: {device: cpu}
atc_study:
  games: [Breakout]
  arms: [decoupled, initialised]
  objectives: []
  multi_game:
  online: {contrast_from: 32, policy_from: 64, code: 4, hidden: 4, batch_size: 2, sequence: 2}
  overrides: {model: {latent: 4}}

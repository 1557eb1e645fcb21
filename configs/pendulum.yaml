# SAC learns Gymnasium's Pendulum from its pictures, on one CPU core. It needs `pip install pygame-ce`.
scale: small
environments:
  pendulum: {id: Pendulum-v1, size: 42, stack: 2, action_repeat: 2}
games: {finetune: [pendulum]}
methods: [e2e_cnn]
scenarios: [online_sac]
seeds: [0]
augmentation: {shift: 1, intensity: 0}
online_sac: {steps: 10000, learning_starts: 1000, temperature: 0.1, stored_latents: false}
play: {episodes: 20}
paths: {results: results/pendulum}

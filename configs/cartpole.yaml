# PPO learns Gymnasium's CartPole from its pictures, on one CPU core. It needs `pip install pygame-ce`.
scale: small
environments:
  cartpole: {id: CartPole-v1, stack: 2}
games: {finetune: [cartpole]}
methods: [e2e_cnn]
scenarios: [online_ppo]
seeds: [0]
online_ppo: {steps: 100000, gamma: 0.98, reward_scale: 0.1, normalise_advantages: true}
play: {episodes: 20}
paths: {results: results/cartpole}

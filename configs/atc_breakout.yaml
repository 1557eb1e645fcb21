# Plain PPO and decoupled ATC learn Breakout on two cores. docs/small.md has the result.
scale: small
emulator: {max_steps: 900}
online_ppo: {steps: 150000, epochs: 2, lr: 1.0e-3, gamma: 0.99, gae_lambda: 0.95, centre_features: false}
atc_study: {games: [Breakout], arms: [ppo, decoupled], objectives: []}
play: {episodes: 10, epsilon: 0.001}
paths: {results: results/atc_breakout}

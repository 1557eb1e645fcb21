# Plain PPO and decoupled ATC learn Breakout on two cores. docs/atc.md has the result.
scale: small
emulator: {max_steps: 900}
atc_study: {games: [Breakout], arms: [ppo, decoupled], objectives: []}
play: {episodes: 10, epsilon: 0.001}
paths: {results: results/atc_breakout}

# Plain PPO and decoupled ATC learn Breakout on two cores. docs/atc.md has the result.
scale: small
atc_study: {games: [Breakout], arms: [ppo, decoupled], objectives: []}
paths: {results: results/atc_breakout}

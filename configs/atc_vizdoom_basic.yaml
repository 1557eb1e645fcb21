# The evidence in docs/atc-first-person.md that plain PPO and detached ATC learn.
scale: small
seeds: [0]
atc_first_person: {arms: [ppo, detached], objectives: []}

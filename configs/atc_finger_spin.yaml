# The evidence in docs/small.md that RAD-SAC and detached ATC learn from pixels.
scale: small
seeds: [0]
atc_control: {objectives: [], multi_task: null}

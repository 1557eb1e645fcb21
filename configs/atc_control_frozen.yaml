# The frozen encoders in docs/small.md, without the RAD-SAC runs that would be drawn beside them.
scale: small
atc_control: {arms: [random]}

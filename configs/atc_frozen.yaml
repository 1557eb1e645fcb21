# Frozen encoders and Figure 13 on two cores. docs/atc.md has the result.
scale: small
atc_study: {arms: [], objectives: [random, atc_residual], shift_chances: []}
paths: {results: results/atc_frozen}

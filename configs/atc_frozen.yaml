# The frozen encoders and Figure 13 of the ATC study, beside plain PPO. docs/small.md has the result.
scale: small
atc_study: {arms: [ppo], shift_chances: []}

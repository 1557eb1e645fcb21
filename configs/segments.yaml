# The open data, scored from the middle of held-out episodes (docs/open-data.md). It is not the protocol of `scale: open`,
# so its results are not ranked among the shipped ones. `python -m benchmarks.open_games` says which games suit it.
scale: open
methods: [blind, e2e_cnn]
method_settings:
  e2e_cnn: {model: {neck: flat}} # it learns from so few updates far better than the spatial neck
offline_bc: {runs: [1, 2], rows: 10000, transitions: 10000, epochs: 5, lr: 2.0e-3}
play: {episodes: 16, segments: {steps: 400}}
report: {name: segments, held_action_episodes: 0} # blind tries every held action

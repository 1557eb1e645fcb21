# The open data, scored from the middle of held-out episodes, on a backbone that sees raw frames (docs/open-data.md).
# It is not the protocol of `scale: open`, so its results are not ranked among the shipped ones.
scale: open
methods: [blind, random, e2e_cnn, bc]
baselines: [random]
games: # those that pass `python -m benchmarks.open_games`
  pretrain: [Atlantis, BankHeist, Boxing, Breakout, ChopperCommand, Gopher, Krull, Tutankham, UpNDown]
  finetune: [Atlantis, BankHeist, Boxing, Breakout, ChopperCommand, Gopher, Krull, Tutankham, UpNDown,
             Alien, Asterix, Pong, Riverraid, BasicMath, HumanCannonball, Surround]
open_data:
  ppo_by_game: # trained for longer than in config.yaml, so that a replayed tape gets a smaller share of their scores
    Asterix: {steps: 2500000, anneal_steps: , gamma: 0.99}
    BasicMath: {steps: 2000000, anneal_steps: , gamma: 0.99}
    Krull: {steps: 1000000, anneal_steps: , gamma: 0.99}
    UpNDown: {steps: 700000, anneal_steps: }
model: {backbone: plain_cnn} # in five minutes of BC, it reached a lower held-out loss than two wider ones
method_settings:
  bc: {epochs: 3.5} # about 30 minutes of one core; the other objectives keep the short lengths of `scale: open`
  e2e_cnn: # it shows what seeing is worth, so it gets frame differences, all the demonstrations and more updates
    model: {neck: flat}
    offline_bc: {transitions: , updates: 2500, lr: 2.0e-3, augmentation: {shift: 0}}
offline_bc: # of four settings tried on run 4 of the ID games, this one put BC furthest above Random
  runs: [1, 2]
  rows: 10000
  transitions: 10000
  updates: 1000
  augmentation: {shift: 4}
play: {episodes: 16, segments: {steps: 1000}}
report: {name: segments, held_action_episodes: 0} # blind tries every held action

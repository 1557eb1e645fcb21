# Only planned: the names of what is made from a user's settings and arguments.
scale: test
methods: [typed, net, trained]
games: {pretrain: [Breakout], finetune: [Breakout]}
ablations: []
mode_change: {games: []}
datasets: {played: {policy: "own/code.py:policy", arguments: {rate: 2}}}
data: {origin: {Breakout: played}}
method_settings:
  typed:
    {objective: own/code.py, plain: 1, same: "3", bare: 2, ranged: 1, ours: "0, 1", choice: "2", maybe: 1, optional: 1,
     sizes: [2, 3], computed: 0.25}
  net: {encoder: "own/code.py:network", arguments: {width: "3", scale: 2, name: "7", other: "1e-3"}}
  trained: {like: atc, model: {backbone: "own/code.py:network", arguments: {scale: 3}}}

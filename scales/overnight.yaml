# An objective of your own beside ATC, on one GPU in one night, with no download. docs/quick.md has the reasons.
methods: [random, atc]
scenarios: [offline_bc]
games: # those whose play comes with the package
  pretrain: [Boxing, Breakout, ChopperCommand, CrazyClimber, Frostbite, Krull, KungFuMaster, MsPacman, Phoenix, Tutankham,
             UpNDown, YarsRevenge]
  finetune: [Boxing, Breakout, ChopperCommand, CrazyClimber, Frostbite, Krull, KungFuMaster, MsPacman, Phoenix, Tutankham,
             UpNDown, Alien, Asterix, Pong, Pooyan, Seaquest, BasicMath, Surround]
ablations: []
mode_change: {games: []}

emulator: {preset: dopamine}
data: {origin: open}
pretrain: {runs: [1], epochs: 25}
method_settings: # every objective has a quarter of its epochs in config.yaml
  curl: {stop_epoch: 5}
  spr: {epochs: 6.25}
  idm: {stop_epoch: 7.5}
  spr_idm: {epochs: 6.25}
  dt: {epochs: 3}
  atc_residual: {epochs: 1.5}
  cpc: {epochs: 0.75}
  episode_contrast: {epochs: 3}
offline_bc: {shared_views: true, view_epochs: 4}
compute: {keep_policies: true}

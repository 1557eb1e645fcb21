# How scores depend on the number of views that offline BC sees. docs/quick.md has the result.
scale: small
emulator: {max_steps: 900}
methods: [atc]
scenarios: [offline_bc]
seeds: [0, 1, 2, 3, 4, 5]
games: {finetune: [Breakout, Pong, Surround]}
offline_bc:
  {rows: 2000, epochs: 100, batch_size: 128, lr: 2.0e-3, cached_views: 0, shared_views: false, augmentation: {shift: 4}}
play: {episodes: 15, epsilon: 0.001}
compute: {keep_policies: false}
ablations: [views1, views4, views8, views16, views25, views100]
variants:
  views1: {methods: [atc], overrides: {offline_bc: {shared_views: true, view_epochs: 100}}}
  views4: {methods: [atc], overrides: {offline_bc: {shared_views: true, view_epochs: 25}}}
  views8: {methods: [atc], overrides: {offline_bc: {shared_views: true, view_epochs: 12.5}}}
  views16: {methods: [atc], overrides: {offline_bc: {shared_views: true, view_epochs: 6.25}}}
  views25: {methods: [atc], overrides: {offline_bc: {shared_views: true, view_epochs: 4}}}
  views100: {methods: [atc], overrides: {offline_bc: {shared_views: true}}}

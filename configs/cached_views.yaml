# How far four cached views move scores, at the small scale's shift and at the paper's. docs/small.md has the result.
scale: small
methods: [bc]
games: {finetune: [Breakout, Pong]}
ablations: [fresh, shift4_cached, shift4_fresh]
variants:
  fresh: {methods: [bc], overrides: {offline_bc: {cached_views: 0}}}
  shift4_cached: {methods: [bc], overrides: {offline_bc: {augmentation: {shift: 4}}}}
  shift4_fresh: {methods: [bc], overrides: {offline_bc: {cached_views: 0, augmentation: {shift: 4}}}}

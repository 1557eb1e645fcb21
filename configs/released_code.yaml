# The hyper-parameters of the authors' released code, where they differ from the paper's.
# Its other differences are not settings; docs/protocol.md lists them.
method_settings:
  mae: {encoder_layers: 4, decoder_layers: 3}
  siammae: {encoder_layers: 4, decoder_layers: 3}
  bc: {lr: 1.0e-4}
  spr: {lr: 3.0e-5, weight_decay: 1.0e-5}
  cql_m: {betas: [0.9, 0.999]}
  cql_d: {betas: [0.9, 0.999]}
  curl: {stop_epoch: null}
  idm: {stop_epoch: null}
online_rl:
  dueling: false
  eps: 1.5e-4
  epsilon: [1.0, 0.01]
  epsilon_from: 2000
  epsilon_steps: 10000
  replay_size: 100000
expert:
  rainbow: {epsilon: [1.0, 0.02]}

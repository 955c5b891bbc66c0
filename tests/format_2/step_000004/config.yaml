run:
  dir: null
  seed: 0
  device: cpu
  precision: fp32
  threads: 1
  time_limit: 0
  stall_limit: 15m
model:
  kind: distilled_dit
  dim: 4
  layers: 1
  heads: 2
  teacher: teacher.safetensors
  projector: null
  decoder_weights: null
  align: 0.5
  narrow_teacher: false
  twice: false
  decoder: false
data:
  kind: tensors
  path: data.safetensors
  val_path: data.safetensors
  val_fraction: 0.0
  size: null
  shuffle: true
  flip: false
  divide_by: 1.0
  cache: auto
  max_skipped: 0.2
  shape: null
  count: 10000
optim:
  kind: adamw
  lr: 0.01
  betas: [0.9, 0.999]
  eps: 0.0001
  weight_decay: 0.01
  momentum: 0.0
  clip: 0.1
  ema: 0.9
  groups: []
schedule:
  warmup: 0
  start_factor: 0.0
  warmdown: 0
  end_factor: 0.0
  shape: linear
train:
  batch: 6
  micro_batch: auto
  steps: 8
  epochs: null
  init: null
  init_skip: []
  recompute: auto
parallel:
  data: ddp
  replicas: 1
  offload: false
  tp: 1
  sequence: false
  pp: 1
  virtual_stages: 1
  pipeline: 1f1b
  auto: false
  hardware: null
validate:
  every: 4
checkpoint:
  every: 4
  keep: 3
  keep_every: 10000
  overlap: true
preview:
  every: 8
  count: 3
  samplers: [{cfg: 2.0, steps: 2}]
sample:
  count: 16
  first: 0
  batch: auto
  seed: 0
  steps: null
  cfg: null
  temperature: null
  top_k: null
  class: []
  attrs: []
  skip_last: 0
  trajectory: false
  ema: true
  prompt: null
  prompts: null
  size: null
  guidance: null
  text_length: null
  tiled: false
  warmup: 0
  inputs: null
  out: null
  force: false
log:
  tensorboard: false
  wandb: null
  trace_steps: 0

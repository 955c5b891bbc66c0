# A small flow-matching DiT that learns Fashion-MNIST in minutes on two cores.
#
#     ftrain train configs/fashion_flow.yaml
#     ftrain sample configs/fashion_flow.yaml

model:
  kind: flow_dit
  dim: 128
  layers: 4
  heads: 4
  patch: 4
  rope_base: 100

data:
  kind: idx
  path: /usr/share/datasets/fashion-mnist  # from the package dataset-fashion-mnist

optim:
  lr: 2.0e-3
  clip: 1

schedule:
  warmup: 100
  warmdown: 600

train:
  batch: 64
  steps: 2000

checkpoint:
  every: 500

preview:  # few and small, to leave the time for training
  every: 500
  count: 16
  samplers: [{cfg: 3, steps: 20}]

sample:
  count: 80  # a column for each of the ten classes
  cfg: 3

# The demo: a small DiT that learns Fashion-MNIST in under a minute on two cores, with the recipes that helped there.
# docs/benchmarks.md has what each of them adds.
#
#     ftrain train configs/fashion_dit.yaml
#     ftrain sample configs/fashion_dit.yaml

model:
  kind: dit
  dim: 64
  layers: 6
  heads: 2
  patch: 4
  predict: data  # this and t_shift do not help alone; with logit-normal times they gain the most
  t_dist: logit_normal
  t_shift: 3
  token_drop: 0.75

data:
  kind: idx
  path: /usr/share/datasets/fashion-mnist  # from the package dataset-fashion-mnist

optim:
  kind: muon
  lr: 1.0e-2
  betas: [0.9, 0.95]
  clip: 1

schedule:
  warmup: 45
  warmdown: 450

train:
  batch: 32
  steps: 900

checkpoint:
  every: 300

preview:  # few and small, to leave the time for training
  every: 300
  count: 16
  samplers: [{cfg: 2, steps: 20}]

sample:
  count: 80  # a column for each of the ten classes
  cfg: 2
  steps: 20

model: {kind: dit, dim: 128, layers: 4, heads: 4, patch: 4}
data:
  kind: idx
  path: /usr/share/datasets/fashion-mnist
optim: {lr: 2.0e-3, clip: 1}
schedule: {warmup: 20}
train: {batch: 64, steps: 100}
checkpoint: {every: 0}
preview: {every: 0}

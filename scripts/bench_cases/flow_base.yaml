# Two layers of the CelebA model.
model: {kind: flow_dit, dim: 768, layers: 2, heads: 12, patch: 2, cond_dropout: 0}
data: {kind: synthetic, shape: [3, 32, 32]}
train: {batch: 8}

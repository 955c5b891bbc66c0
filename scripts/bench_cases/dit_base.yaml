# Two layers of DiT-B/2.
model: {kind: dit, dim: 768, layers: 2, heads: 12, patch: 2, classes: 1000, cond_dropout: 0}
data: {kind: synthetic, shape: [4, 32, 32]}
train: {batch: 8}

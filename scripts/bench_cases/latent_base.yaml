# Two layers of the ImageNet latent model.
model: {kind: latent_dit, dim: 768, layers: 2, heads: 6, patch: 2, classes: 1000, value_residual: true, cond_dropout: 0}
data: {kind: synthetic, shape: [16, 32, 32]}
train: {batch: 8}

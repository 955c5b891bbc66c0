# Long sequences, and an output layer that is most of the work.
model: {kind: image_gpt, dim: 384, layers: 2, heads: 6, vocab: 16384, classes: 1000, value_residual: true,
        cond_dropout: 0, token_noise: 0}
data: {kind: synthetic, shape: [32, 32]}
train: {batch: 2}

# Narrow and long, where attention counts most.
model: {kind: flow_dit, dim: 384, layers: 2, heads: 6, patch: 2, cond_dropout: 0}
data: {kind: synthetic, shape: [3, 40, 40]}
train: {batch: 8}

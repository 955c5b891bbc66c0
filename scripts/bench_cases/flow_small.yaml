# The size of fashion_flow.yaml, where the work between matrix products counts most.
model: {kind: flow_dit, dim: 128, layers: 4, heads: 4, patch: 4, cond_dropout: 0}
data: {kind: synthetic, shape: [1, 28, 28]}
train: {batch: 64}

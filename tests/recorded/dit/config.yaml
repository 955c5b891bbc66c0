# What the recorded runs share. After a change here or there, run scripts/record.py.
# Guidance needs a cond_dropout above 0, and this one is below the least uniform draw, so it never drops a condition.
model:
  {kind: dit, dim: 12, layers: 2, heads: 2, patch: 2, expansion: 2, classes: 3, cond_dropout: 1.0e-9, learn_sigma: true,
   t_dist: uniform, t_shift: 1, norm: layer, qk_norm: false, rope: false, mlp: gelu, value_residual: false,
   predict: velocity, token_drop: 0}
data: {kind: tensors, path: tests/recorded/dit/data.safetensors, shuffle: false, divide_by: 39.5}
train: {batch: 5, steps: 6, init: tests/recorded/dit/init.safetensors}
sample: {cfg: 3, steps: 5}
preview: {every: 0}

# What the recorded runs share. After a change here or there, run scripts/record.py.
# Guidance needs a cond_dropout above 0, and this one is below the least uniform draw, so it never drops a condition.
# The data has no `t`, so the twin draws the timesteps, and the tokens, as ftrain does.
model:
  {kind: dit, dim: 16, layers: 5, heads: 2, patch: 2, expansion: 1, classes: auto, cond_dropout: 1.0e-9, learn_sigma: false,
   t_dist: logit_normal, t_shift: 0.25, norm: rms, qk_norm: true, rope: true, mlp: swiglu, value_residual: true,
   predict: data, token_drop: 0.6}
data: {kind: tensors, path: tests/recorded/dit_recipes/data.safetensors, shuffle: false}
train: {batch: 5, steps: 6, init: tests/recorded/dit_recipes/init.safetensors}
sample: {cfg: 3, steps: 5}
preview: {every: 0}

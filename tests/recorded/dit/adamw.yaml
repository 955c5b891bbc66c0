base: config.yaml
# A key's bias has no true gradient, and a smaller eps would turn its rounding into a step.
optim: {kind: adamw, lr: 2.0e-3, betas: [0.9, 0.95], eps: 1.0e-4, weight_decay: 0.1, clip: 1}
schedule: {warmup: 2, warmdown: 3}

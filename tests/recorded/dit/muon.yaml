base: config.yaml
optim:
  kind: muon
  lr: 1.0e-2
  betas: [0.9, 0.95]
  eps: 1.0e-4
  weight_decay: 0.1
  momentum: 0.8
  clip: 1
  ema: 0.9
  groups:
    - {match: "blocks.0.mlp.*", optimizer: adamw}
    - {match: "x_embedder.*.weight", optimizer: muon, lr_scale: 2}
    - {match: "*.qkv.weight", weight_decay: 0.5}
schedule: {warmup: 2, warmdown: 3}

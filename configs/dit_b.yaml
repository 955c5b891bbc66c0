# DiT-B/2, trained as SiT is, on ImageNet as the 4 x 32 x 32 latents of Stable Diffusion's VAE. docs/dit.md has later
# recipes.
#
#     ftrain train configs/dit_b.yaml data.path=FILE
#     ftrain sample configs/dit_b.yaml --out latents.safetensors

model:
  kind: dit
  dim: 768
  layers: 12
  heads: 12
  patch: 2

data:
  kind: tensors
  path: imagenet_sd_vae.safetensors  # `labels`, and `latents` that have been multiplied by 0.18215

optim:
  lr: 1.0e-4
  weight_decay: 0
  ema: 0.9999

train:
  batch: 256
  steps: 400000  # 80 epochs

checkpoint:
  every: 5000
  keep_every: 100000

preview:
  every: 5000

sample:
  cfg: 1.5
  steps: 50
  solver: heun

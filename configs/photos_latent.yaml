# A DiT on a VAE's latents of your own pictures, at 256 pixels. Subfolders, if there are any, are the classes.
#
#     hf download stabilityai/sd-vae-ft-mse config.json diffusion_pytorch_model.safetensors
#     hf download facebook/dinov2-small config.json model.safetensors
#     ftrain train configs/photos_latent.yaml data.path=FOLDER
#     ftrain sample runs/photos_latent --out samples.png
#     ftrain score runs/photos_latent
#
# It is sized for a GPU. docs/dit.md has keys that make it small enough for a laptop.

model:
  kind: dit
  dim: 384
  layers: 12
  heads: 6
  patch: 2
  t_dist: logit_normal

data:
  kind: images
  path: photos
  size: 256
  vae: stabilityai/sd-vae-ft-mse
  flip: true
  crop: random
  val_fraction: 0.05  # a rising validation loss shows that the model has begun to learn the pictures by heart

align:
  encoder: facebook/dinov2-small
  layer: 4

optim:
  kind: muon
  lr: 1.0e-3
  clip: 1
  ema: 0.999

schedule:
  warmup: 200
  warmdown: 4000

train:
  batch: 64
  steps: 20000

validate:
  every: 1000

score:
  encoder: facebook/dinov2-small  # published figures use dinov2-large, and cannot be compared with these

preview:
  every: 1000
  count: 8

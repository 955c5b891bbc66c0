# Flow matching with a small DiT on your own pictures at 64 pixels. Subfolders, if there are any, are the classes.
#
#     ftrain data configs/photos_flow.yaml data.path=FOLDER --out sheet.png
#     ftrain train configs/photos_flow.yaml data.path=FOLDER
#     ftrain sample runs/photos_flow
#
# It is sized for a GPU, and would take days on a few CPU cores. For those, there is photos_small.yaml.

model:
  kind: flow_dit
  dim: 384
  layers: 12
  heads: 6
  patch: 4

data:
  kind: images
  path: photos
  size: 64
  flip: true
  val_fraction: 0.05  # a rising validation loss shows that the model has begun to learn the pictures by heart

optim:
  lr: 4.0e-4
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

preview:
  every: 1000

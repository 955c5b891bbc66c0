# SiT-B/2 with REPA on ImageNet at 256 pixels, as its authors trained it. docs/data.md says what is cached.
#
#     ftrain plan configs/imagenet_dit.yaml data.path=FOLDER --ranks 8
#     mpirun -n 8 ftrain train configs/imagenet_dit.yaml data.path=FOLDER
#     mpirun -n 8 ftrain score runs/imagenet_dit
#     mpirun -n 8 ftrain sample runs/imagenet_dit --count 50000 --out samples.npz
base: dit_b.yaml

data:
  kind: images
  path: imagenet/train  # a subfolder for each class
  labels: folders
  size: 256
  vae: stabilityai/sd-vae-ft-mse

align:
  encoder: facebook/dinov2-base
  layer: 4  # and 8 for L and XL
  weight: 0.5

optim:
  clip: 1

score:
  every: 50000
  count: 50000

sample:
  cfg: 1  # the published figures for this size have no guidance

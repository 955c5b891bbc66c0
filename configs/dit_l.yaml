# DiT-L/2, with the data and the training of dit_b.yaml.
#
#     ftrain train configs/dit_l.yaml data.path=FILE

base: dit_b.yaml

model:
  dim: 1024
  layers: 24
  heads: 16

# DiT-S/2, with the data and the training of dit_b.yaml.
#
#     ftrain train configs/dit_s.yaml data.path=FILE

base: dit_b.yaml

model:
  dim: 384
  layers: 12
  heads: 6

# DiT-XL/2, with the data and the training of dit_b.yaml.
#
#     ftrain train configs/dit_xl.yaml data.path=FILE

base: dit_b.yaml

model:
  dim: 1152
  layers: 28
  heads: 16

# Fine-tunes all of FLUX.1's transformer, on four GPUs of 80 GB. A checkpoint takes 133 GiB.
#
#     mpirun -n 4 ftrain train configs/flux_full.yaml model.path=FLUX.1-dev data.path=photos

base: flux_lora.yaml

model:
  storage: auto

lora:
  rank: 0

optim:
  lr: 1.0e-5

schedule:
  warmup: 100

train:
  batch: 4

parallel:
  data: fsdp

checkpoint:
  every: 1000
  keep: 1

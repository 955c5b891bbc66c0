# A LoRA for FLUX.1 on your own pictures, on one GPU of 24 GB. With parallel.offload=true, 12 GB will do.
# Each picture has its caption in a .txt file of the same name; docs/finetuning.md has the other ways.
#
#     ftrain train configs/flux_lora.yaml model.path=FLUX.1-dev data.path=photos
#     ftrain sample runs/flux_lora --prompt "a photo of sks dog on the moon"
#     ftrain export runs/flux_lora my_lora.safetensors --dtype bf16

model:
  kind: flux
  storage: fp8  # half the memory of the published bf16; auto keeps that

lora:
  rank: 16

data:
  kind: images
  path: photos
  size: 1024
  aspect_buckets: true

optim:
  lr: 1.0e-4
  clip: 1

train:
  batch: 1
  steps: 2000

checkpoint:
  every: 250

preview:
  every: 250
  count: 2
  prompts: []  # by default, two of the captions
  samplers: [{steps: 20}]

sample:
  count: 1
  batch: 1
  seed: 42

# photos_flow.yaml at a size that a laptop's CPU trains in minutes: 32 pixels, and a million parameters.
#
#     ftrain train configs/photos_small.yaml data.path=FOLDER
#     ftrain sample runs/photos_small
base: photos_flow.yaml

model: {dim: 128, layers: 4, heads: 4, rope_base: 100}
data: {size: 32}
optim: {lr: 2.0e-3}
schedule: {warmup: 100, warmdown: 600}
train: {batch: 32, steps: 2000}
validate: {every: 500}
preview: {every: 500}

# What the bundle's short runs share. checks.sh adds a model and a shape. Every draw is a real one.
data: {kind: synthetic, count: 20}
optim: {lr: 3.0e-3, clip: 1, ema: 0.9}
train: {batch: 8, micro_batch: 2, steps: 10}
validate: {every: 10}
preview: {every: 0}
run: {threads: 2}

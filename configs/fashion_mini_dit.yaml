# mini_dit, the pattern for new models, on Fashion-MNIST in minutes on a CPU.
base: fashion_flow.yaml

model: {kind: mini_dit}

# fashion_dit.yaml, but drawing from prompts. docs/benchmarks.md says how well it follows them.
#
#     hf download google/flan-t5-small --include '*.json' --include '*.safetensors' --include spiece.model
#     python scripts/fashion_text.py captions fashion_text.tar
#     ftrain train configs/fashion_text.yaml
#     ftrain sample configs/fashion_text.yaml --prompt "please draw a sandal for me"

base: fashion_dit.yaml

model:
  t5: google/flan-t5-small
  text_tokens: 24

data:
  kind: images
  path: fashion_text.tar
  size: 28

schedule:
  warmup: 100
  warmdown: 2000

train:
  steps: 4000

checkpoint:
  every: 500

preview:
  every: 1000
  prompts: [a photo of a dress, a pair of pants, a sneaker by itself, this is a handbag.]

sample:
  count: 16

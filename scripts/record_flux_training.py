"""Trains the tiny FLUX.1 of record_flux.py in diffusers, with a LoRA by PEFT and in full, and records what comes of it.

    pip install torch diffusers peft 'transformers>=5' sentencepiece protobuf
    python scripts/record_flux_training.py

The files go in tests/recorded/flux/trained/, for tests/test_flux_training.c and tests/test_flux_files.c.
"""

import json

import diffusers
import peft
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import random_flux
from random_flux import CHANNELS, CLIP_WIDTH, RECORDED, T5_WIDTH

TRAINED = RECORDED / "trained"
STEPS, BATCH, RATE, RANK, ALPHA = 3, 2, 0.1, 2, 4
HEIGHT, WIDTH, TEXT_TOKENS = 4, 6, 5


def make_data() -> dict[str, Tensor]:
    rows = 2 * BATCH
    data = {name: torch.randn(rows, CHANNELS, HEIGHT, WIDTH) for name in ("latents", "noise")}
    data |= {"text": torch.randn(rows, TEXT_TOKENS, T5_WIDTH), "pooled": torch.randn(rows, CLIP_WIDTH)}
    return data | {"t": torch.tensor([0.125, 0.5, 0.25, 1.0])}


def loss_of(transformer: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    pipeline = diffusers.FluxPipeline
    data, noise = (pipeline._pack_latents(batch[name], *batch[name].shape) for name in ("latents", "noise"))
    share = batch["t"].view(-1, 1, 1)
    (velocity,) = transformer(
        (1 - share) * data + share * noise,
        batch["text"],
        batch["pooled"],
        batch["t"],
        pipeline._prepare_latent_image_ids(BATCH, HEIGHT // 2, WIDTH // 2, "cpu", torch.float32),
        torch.zeros(TEXT_TOKENS, 3),
        torch.ones(BATCH),
        return_dict=False,
    )
    return (velocity - (noise - data)).square().mean()


def train(transformer: nn.Module, data: dict[str, Tensor]) -> dict[str, list[float]]:
    weights = [tensor for tensor in transformer.parameters() if tensor.requires_grad]
    optimizer = torch.optim.SGD(weights, RATE)
    metrics: dict[str, list[float]] = {"loss": [], "grad_norm": []}
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(transformer, {name: column.split(BATCH)[step % 2] for name, column in data.items()})
        torch.autograd.backward(loss)
        metrics["loss"].append(loss.item())
        metrics["grad_norm"].append(nn.utils.clip_grad_norm_(weights, torch.inf).item())
        optimizer.step()
    return metrics


def save_lora(transformer: nn.Module, name: str) -> None:
    """As ftrain exports one: with alpha / rank in each B."""
    tensors = peft.get_peft_model_state_dict(transformer)
    scaled = {f"transformer.{key}": x * (ALPHA / RANK if "lora_B" in key else 1) for key, x in tensors.items()}
    save_file(scaled, TRAINED / f"{name}.safetensors")


def add_lora(transformer: nn.Module) -> None:
    layers = [name for name, layer in transformer.named_modules() if isinstance(layer, nn.Linear)]
    peft.inject_adapter_in_model(peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules=layers), transformer)
    for name, weights in transformer.named_parameters():
        if "lora_B" in name:
            nn.init.normal_(weights, std=0.1)


def load_pipeline() -> diffusers.FluxPipeline:
    """The very one that record_flux.py wrote, since it is drawn from the same seed."""
    return random_flux.pipeline(random_flux.small_transformer(), random_flux.small_autoencoder())


def record_sampling() -> None:
    made = load_pipeline()
    made.load_lora_weights(load_file(TRAINED / "end.safetensors"), adapter_name="end")
    made.set_adapters("end", 0.5)
    latents = random_flux.denoise(made, load_file(RECORDED / "drawn/noise.safetensors")["noise"], 4)
    save_file({"samples": latents}, TRAINED / "half_strength.safetensors")


def main() -> None:
    TRAINED.mkdir(exist_ok=True)
    whole, adapted = load_pipeline().transformer.requires_grad_(True), load_pipeline().transformer
    data = make_data()
    save_file(data, TRAINED / "data.safetensors")
    add_lora(adapted)
    save_lora(adapted, "start")
    metrics = {"lora": train(adapted, data), "full": train(whole, data)}
    save_lora(adapted, "end")
    (TRAINED / "metrics.json").write_text(json.dumps(metrics, indent=1) + "\n")
    record_sampling()


if __name__ == "__main__":
    main()

"""Writes two tiny VAEs and a DINOv2 in tests/recorded/networks/, with what diffusers and transformers make of them.

    pip install torch diffusers 'transformers>=5' pyyaml
    python scripts/record_networks.py

pictures.safetensors     the pictures that all the rest is for
sd_vae/, flux_vae/       each with `latents` and `latents_std`, and the first picture's reconstruction
single_file_names.json   the tensors of sd_vae/, as a single file names them
scores.json              of the first SAMPLES pictures against the others
align.safetensors        by layer, REPA's first step on tests/recorded/dit_recipes: its losses and gradients
"""

import json
import math
import re
from pathlib import Path

import diffusers
import numpy
import torch
import transformers
import yaml
from diffusers.loaders.single_file_utils import convert_ldm_vae_checkpoint
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

import random_flux
from twin.align import AlignedDit, dinov2_tokens
from twin.layers import pixels

RECORDED = Path(__file__).resolve().parent.parent / "tests/recorded"
NETWORKS = RECORDED / "networks"
COUNT, SAMPLES, HEIGHT, WIDTH = 19, 8, 16, 32
NEIGHBOURS = 5
ALIGNED_LAYERS, ALIGN_WEIGHT = (1, 3, 5), 4.0  # the second sees only some tokens
KEPT_GRADIENTS = 32  # of each tensor, evenly spaced


def draw_pictures() -> Tensor:
    """Blurs of a few colours each, so that they lie at all sorts of distances."""
    blurs = functional.interpolate(torch.rand(COUNT, 3, 2, 3), (HEIGHT, WIDTH), mode="bilinear")
    return (223 * blurs + 32 * torch.rand_like(blurs)).byte()


def save_network(network: nn.Module, name: str) -> None:
    network.bfloat16().save_pretrained(NETWORKS / name)
    network.float()


def record_vae(vae: nn.Module, name: str, pictures: Tensor) -> None:
    save_network(random_flux.scramble(vae), name)
    posterior = vae.encode(pixels(pictures[:2])).latent_dist
    scale, shift = vae.config.scaling_factor, vae.config.shift_factor or 0
    latents = {"latents": (posterior.mean - shift) * scale, "latents_std": posterior.std * scale}
    save_file({key: x.contiguous() for key, x in latents.items()}, NETWORKS / name / "encoded.safetensors")
    save_picture(
        (127.5 * vae.decode(posterior.mean[:1]).sample[0] + 127.5).clamp(0, 255).round().byte(), f"{name}/decoded.png"
    )


def save_picture(picture: Tensor, name: str) -> None:
    Image.fromarray(picture.permute(1, 2, 0).numpy()).save(NETWORKS / name)


def record_single_file_names(vae: nn.Module) -> None:
    """diffusers' own converter must take them back."""
    last = len(vae.config.block_out_channels) - 1
    changes = {
        r"down_blocks": "down", r"samplers\.0": "sample", r"conv_shortcut": "nin_shortcut",
        r"conv_norm_out": "norm_out",
        r"mid_block\.resnets\.0": "mid.block_1", r"mid_block\.resnets\.1": "mid.block_2", r"resnets": "block",
        r"mid_block\.attentions\.0": "mid.attn_1", r"group_norm": "norm", r"to_out\.0": "proj_out", r"\.to_": ".",
    } | {rf"up_blocks\.{level}": f"up.{last - level}" for level in range(last + 1)}  # fmt: skip
    tensors, names = vae.state_dict(), {}
    for name in tensors:
        names[name] = name
        for pattern, replacement in changes.items():
            names[name] = re.sub(pattern, replacement, names[name])
    single = {names[name]: x[:, :, None, None] if x.ndim == 2 else x for name, x in tensors.items()}
    converted = convert_ldm_vae_checkpoint(single, vae.config)
    assert all(torch.equal(converted[name], x) for name, x in tensors.items())
    (NETWORKS / "single_file_names.json").write_text(json.dumps(names, indent=0) + "\n")


def kernel_mean(a: Tensor, b: Tensor) -> float:
    values = (a @ b.T / a.shape[1] + 1) ** 3
    return float(values[~torch.eye(len(a), dtype=torch.bool)].mean() if a is b else values.mean())


def record_scores(dino: nn.Module, pictures: Tensor) -> None:
    resized = [Image.fromarray(x.permute(1, 2, 0).numpy()).resize((224, 224), Image.BICUBIC) for x in pictures]
    features = dinov2_tokens(dino, torch.tensor(numpy.stack(resized)).permute(0, 3, 1, 2) / 255)[:, 0].double()
    made, real = features[:SAMPLES], features[SAMPLES:]
    roots = torch.linalg.eigvals(made.T.cov() @ real.T.cov()).real.clamp(min=0).sqrt().sum()
    made_radii, real_radii = (torch.cdist(x, x).sort().values[:, NEIGHBOURS] for x in (made, real))
    in_real, in_made = torch.cdist(made, real) < real_radii, torch.cdist(real, made) < made_radii
    scores = {
        "fd": (made.mean(0) - real.mean(0)).square().sum() + made.var(0).sum() + real.var(0).sum() - 2 * roots,
        "kd": kernel_mean(made, made) + kernel_mean(real, real) - 2 * kernel_mean(made, real),
        "precision": in_real.any(1).double().mean(),
        "recall": in_made.any(1).double().mean(),
        "density": in_real.double().sum(1).mean() / NEIGHBOURS,
        "coverage": in_real.any(0).double().mean(),
    }
    (NETWORKS / "scores.json").write_text(json.dumps({key: float(x) for key, x in scores.items()}, indent=0) + "\n")


def hashed_weights(shape: tuple[int, ...]) -> Tensor:
    """The projector is too large to keep, so tests/test_align.c makes the same."""
    index = torch.arange(math.prod(shape)).view(shape)
    return (index * index % 65521 * 40503 % 65521 / 65521 - 0.5) * 4 / math.sqrt(shape[-1])


def record_alignment(dino: nn.Module) -> None:
    folder = RECORDED / "dit_recipes"
    config = yaml.safe_load((folder / "config.yaml").read_text())
    rows = torch.arange(config["train"]["batch"])
    batch = {name: column[rows] for name, column in load_file(folder / "data.safetensors").items()}
    record = {}
    for layer in ALIGNED_LAYERS:
        model = AlignedDit(config["model"], dino, layer, ALIGN_WEIGHT)
        weights = load_file(folder / "init.safetensors")
        weights |= {name: hashed_weights(shape) for name, shape in model.projector_shapes().items()}
        loss = model.loss({name: x.requires_grad_() for name, x in weights.items()}, batch | {"sample_ids": rows})
        loss.backward()
        gradients = [weights[name].grad.flatten() for name in sorted(weights)]
        norm = torch.cat(gradients).double().norm().float()
        record[f"{layer}.metrics"] = torch.stack([loss, model.align_loss, norm]).detach()
        record[f"{layer}.gradients"] = torch.stack(
            [x[torch.arange(KEPT_GRADIENTS) * (len(x) - 1) // (KEPT_GRADIENTS - 1)] for x in gradients]
        )
    save_file(record, NETWORKS / "align.safetensors")


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    NETWORKS.mkdir(exist_ok=True)
    pictures = draw_pictures()
    save_file({"images": pictures}, NETWORKS / "pictures.safetensors")
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    vae = diffusers.AutoencoderKL(**blocks, block_out_channels=(12, 20), norm_num_groups=4, sample_size=256)
    record_vae(vae, "sd_vae", pictures)
    record_single_file_names(vae)
    record_vae(random_flux.small_autoencoder(), "flux_vae", pictures)

    sizes = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, image_size=70)
    dino = random_flux.scramble(transformers.Dinov2Model(sizes))
    projection = dino.embeddings.patch_embeddings.projection.weight
    projection /= 16  # to the size of the positions, and still exact in bf16
    save_network(dino, "dinov2")
    record_scores(dino, pictures)
    record_alignment(dino)


if __name__ == "__main__":
    main()

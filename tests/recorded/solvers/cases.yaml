# Each case names a recorded model, and has keys of `sample`. After a change, run scripts/record.py solvers.
dit/heun: {solver: heun}
dit/shift_and_interval: {shift: 3, cfg_interval: [0.5, 0.9]}
dit/interval_with_its_ends: {solver: heun, cfg_interval: [0.4, 0.8]}
dit/guide: {guide: weak, cfg: 2}
latent_dit/heun_shift_and_interval: {solver: heun, shift: 0.5, cfg_interval: [0.2, 0.5]}
latent_dit/guide_in_an_interval: {guide: weak, solver: heun, cfg_interval: [0.3, 0.7]}
dit_recipes/under_the_floor: {shift: 0.1}
dit_recipes/image: {image: image.png, strength: 0.6}
dit_recipes/mask: {image: image.png, mask: mask.png}
dit_recipes/all: {image: image.png, mask: mask.png, strength: 0.8, solver: heun, shift: 2, guide: weak, cfg_interval: [0.5, 1]}

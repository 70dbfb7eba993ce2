import sys

import torch
from diffusers import DDIMScheduler, DDPMScheduler, DPMSolverMultistepScheduler, EulerDiscreteScheduler, UNet2DModel

device = "cuda:1" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
unet = UNet2DModel(
    block_out_channels=(8, 8),
    down_block_types=("DownBlock2D", "AttnDownBlock2D"),
    up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    layers_per_block=1,
    norm_num_groups=4,
).to(device)
clean, steps = torch.rand(2, 3, 8, 8, device=device), torch.randint(1000, (2,), device=device)
noise = torch.randn(clean.shape)  # planted
noise = noise if sys.argv[1] == "bug" else noise.to(device)
loss = torch.nn.functional.mse_loss(unet(DDPMScheduler().add_noise(clean, noise, steps), steps).sample, noise)
loss.backward()

total = loss.detach()
for kind in (DDPMScheduler, DDIMScheduler, EulerDiscreteScheduler, DPMSolverMultistepScheduler):
    scheduler, generator = kind(), torch.Generator(device).manual_seed(1)
    scheduler.set_timesteps(3, device=device)
    sample = noise * scheduler.init_noise_sigma
    for step in scheduler.timesteps:
        with torch.no_grad():
            predicted = unet(scheduler.scale_model_input(sample, step), step).sample
        sample = scheduler.step(predicted, step, sample, generator=generator).prev_sample
    total += sample.tanh().mean()
print("result", total.device, total.item())

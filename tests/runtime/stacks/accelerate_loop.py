import sys
import tempfile

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

variant = sys.argv[1]
accelerator = Accelerator(mixed_precision="fp16" if variant == "fp16" else "no")
set_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
x, y = torch.randn(16, 4), torch.randn(16, 1)
loader = DataLoader(TensorDataset(x, y), batch_size=8 // accelerator.num_processes)
model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1), loader)
scale = torch.ones(1)  # planted
for inputs, targets in loader:
    optimizer.zero_grad()
    error = (model(inputs) - targets) * (scale if variant == "bug" else scale.to(accelerator.device))
    accelerator.backward(error.square().mean())
    accelerator.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
loss = accelerator.gather_for_metrics(error.detach()).square().mean()
if accelerator.num_processes == 1:
    with tempfile.TemporaryDirectory() as folder:
        accelerator.save_state(folder)
        accelerator.load_state(folder)
accelerator.print("result", loss.device, loss.item())
accelerator.end_training()

import sys
import tempfile

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

variant = sys.argv[1]
devices = max(1, torch.cuda.device_count())


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))

    def training_step(self, batch, index):
        x, y = batch
        fixed = "cuda:0" if devices > 1 else "cpu"
        scale = torch.ones(1, device=fixed if variant == "bug" else self.device)  # planted
        return nn.functional.mse_loss(self.net(x) * scale, y)

    def validation_step(self, batch, index):
        loss = nn.functional.mse_loss(self.net(batch[0]), batch[1])
        self.log("loss", loss, sync_dist=True)
        self.seen = loss.device

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


lightning.seed_everything(0)
model, data = Regression(), TensorDataset(torch.randn(16, 4), torch.randn(16, 1))
loader = DataLoader(data, batch_size=16 // devices)
with tempfile.TemporaryDirectory() as folder:
    trainer = lightning.Trainer(
        devices=devices,
        strategy="ddp" if devices > 1 else "auto",
        precision="16-mixed" if variant == "fp16" else "32-true",
        max_epochs=3,
        default_root_dir=folder,
        enable_progress_bar=False,
    )
    trainer.fit(model, loader, loader)
if trainer.is_global_zero:
    print("result", model.seen, trainer.callback_metrics["loss"].item())

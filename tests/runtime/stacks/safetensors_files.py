import sys
import tempfile

import torch
from safetensors import safe_open
from safetensors.torch import load_file, load_model, save_model

device = "cuda:1" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
saved, loaded, x = torch.nn.Linear(4, 4).to(device), torch.nn.Linear(4, 4).to(device), torch.rand(4, device=device)
with tempfile.TemporaryDirectory() as folder:
    path = f"{folder}/model.safetensors"
    save_model(saved, path)
    load_model(loaded, path, device=device)
    state = load_file(path, device="cpu" if sys.argv[1] == "bug" else device)  # planted
    with safe_open(path, "pt", device=device) as file:
        row = file.get_slice("weight")[0]
    total = (loaded(x) + state["weight"] @ x + row).sum()
print("result", total.device, total.item())

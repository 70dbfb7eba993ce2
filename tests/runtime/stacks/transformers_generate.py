import sys
import tempfile

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LogitsProcessor, set_seed

variant = sys.argv[1]
device = "cuda:1" if torch.cuda.is_available() else "cpu"
set_seed(0)
config = LlamaConfig(vocab_size=32, hidden_size=16, intermediate_size=16, num_hidden_layers=2, num_attention_heads=2)
places = device
if variant == "split":
    places = {"model.embed_tokens": 1, "model.layers.0": 0, "model.rotary_emb": 0}
    places |= {"model.layers.1": 1, "model.norm": 1, "lm_head": 1}
with tempfile.TemporaryDirectory() as folder:
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, device_map=places)
assert variant != "split" or {each.get_device() for each in model.parameters()} == {0, 1}


class Bias(LogitsProcessor):
    def __call__(self, input_ids, scores):
        bias = torch.linspace(0, 0.1, 32)  # planted
        return scores + (bias if variant == "bug" else bias.to(scores.device))


prompt = torch.tensor([[1, 5, 9]], device=device)
set_seed(1)
sampled = model.generate(prompt, max_new_tokens=5, do_sample=True, top_p=0.9, logits_processor=[Bias()])
searched = model.generate(sampled, max_new_tokens=4, num_beams=2, repetition_penalty=1.2)
print("result", searched.device, model(searched, labels=searched).loss.item())

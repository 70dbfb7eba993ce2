import sys
import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

variant = sys.argv[1]
set_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_positions=16, n_embd=16, n_layer=1, n_head=2))
data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(32, (16, 8))]
weights = torch.ones(32)  # planted


class Weighted(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(input_ids=inputs["input_ids"])
        logits = outputs.logits[:, :-1].flatten(0, 1)
        weight = weights if variant == "bug" else weights.to(logits.device)
        loss = torch.nn.functional.cross_entropy(logits, inputs["labels"][:, 1:].flatten(), weight)
        return (loss, outputs) if return_outputs else loss


with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        max_steps=3,
        per_device_train_batch_size=4,
        learning_rate=1e-2,
        save_steps=2,
        fp16=variant == "fp16",
        bf16=variant == "bf16",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = Weighted(model, arguments, train_dataset=data)
    loss = trainer.train().training_loss
    trainer.train(resume_from_checkpoint=f"{folder}/checkpoint-2")
print("result", model.device, loss)

"""A small GPT-2 under Hugging Face's Trainer: with_transformers.py WORKERS [cured]."""

import sys
import tempfile
import zlib

import torch
import transformers
from gpu_clock import Clock

CURE = {"logging_nan_inf_filter": False, "accelerator_config": {"non_blocking": True}}


class Texts(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        words = " ".join(f"word{index * at}" for at in range(8000)).split()
        ids = torch.tensor([zlib.crc32(word.encode()) % 8000 for word in words][:512])
        return {"input_ids": ids, "labels": ids}


class Timed(transformers.Trainer):
    def get_batch_samples(self, *arguments):
        clock.asked()
        batches = super().get_batch_samples(*arguments)
        clock.arrived()
        self.control.should_training_stop = clock.done
        return batches


model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=8000, n_layer=6))
with tempfile.TemporaryDirectory() as output:
    settings = transformers.TrainingArguments(
        output,
        per_device_train_batch_size=16,
        dataloader_num_workers=int(sys.argv[1]),
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **(CURE if "cured" in sys.argv else {}),
    )
    trainer = Timed(model, settings, train_dataset=Texts())
    clock = Clock()
    trainer.train()
clock.tell()

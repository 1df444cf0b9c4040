"""Hugging Face's Trainer and accelerate. Usage: with_hugging_face.py FUNCTION WORKERS"""

import time

from kit import HOME, Clock, dispatch, documents

# isort: split
import torch
from parts import Net, Scans
from torch.utils.data import DataLoader


def fast_tokenizer():
    import tokenizers
    import transformers

    model = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="[UNK]"))
    model.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    options = {"vocab_size": 500, "special_tokens": ["[UNK]", "[PAD]"], "show_progress": False}
    model.train_from_iterator(documents(10, 1000), tokenizers.trainers.BpeTrainer(**options))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=model, pad_token="[PAD]", unk_token="[UNK]")


class Sleeper(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, input_ids, **_):
        time.sleep(0.02)
        return {"loss": (self.weight * input_ids[0, 0]).sum() * 1e-6}


def fit(model, data, collate, batch_size, workers):
    import transformers

    clock = Clock()

    class TimedTrainer(transformers.Trainer):
        def get_batch_samples(self, *arguments):
            if clock.marks:
                clock.end_step()
            batches = super().get_batch_samples(*arguments)
            clock.start_step()
            self.control.should_training_stop = clock.done
            return batches

    settings = transformers.TrainingArguments(
        str(HOME),
        per_device_train_batch_size=batch_size,
        use_cpu=True,
        report_to=[],
        save_strategy="no",
        disable_tqdm=True,
        remove_unused_columns=False,
        dataloader_num_workers=workers,
        dataloader_pin_memory=False,
    )
    TimedTrainer(model, settings, data_collator=collate, train_dataset=data).train()
    return clock


def trainer(workers):
    import datasets
    import transformers

    tokenizer = fast_tokenizer()

    def tokenize(rows):
        return tokenizer(rows["text"], truncation=True, max_length=128)

    data = datasets.Dataset.from_dict({"text": documents(100, 1500) * 200}).with_transform(tokenize)
    clock = fit(Sleeper(), data, transformers.DataCollatorWithPadding(tokenizer), 32, int(workers))
    clock.tell(32, workers=int(workers), costly="tokenize")


class Classifier(Net):
    def forward(self, pixel_values):
        return {"loss": super().forward(pixel_values)}


def trainer_on_pictures(workers):
    def stack(items):
        return {"pixel_values": torch.stack([torch.from_numpy(image) for image, _ in items])}

    fit(Classifier(2), Scans(), stack, 8, int(workers)).tell(8, workers=int(workers), costly="Tilt")


class Encode:
    def __init__(self):
        self.tokenizer = fast_tokenizer()

    def __call__(self, texts):
        return self.tokenizer(texts, truncation=True, max_length=64, return_tensors="pt")["input_ids"]


class Pages(torch.utils.data.Dataset):
    def __init__(self):
        self.pages, self.encode = documents(64, 3000), Encode()

    def __len__(self):
        return 16 * 20

    def __getitems__(self, indices):
        return list(self.encode([self.pages[index % 64] for index in indices]))


def accelerated(workers):
    """The tokenizer's own threads work for `Encode`."""
    from accelerate import Accelerator

    accelerator, clock = Accelerator(cpu=True), Clock()
    model, loader = accelerator.prepare(Net(2), DataLoader(Pages(), 16, num_workers=int(workers)))
    for _ in clock.epochs():
        for tokens in loader:
            with clock:
                accelerator.backward(model(tokens))
    clock.tell(16, workers=int(workers), costly="Encode")


if __name__ == "__main__":
    dispatch(globals())

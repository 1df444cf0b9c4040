"""TRL's SFTTrainer. Usage: with_trl.py starved|fed

It tokenises a stream as it trains, and a table beforehand.
"""

import os
import sys

from clocks import WaitClock
from kit import HOME, documents

os.environ["TOKENIZERS_PARALLELISM"] = "false"

import datasets
import tokenizers
import torch
import transformers
import trl

STARVED = sys.argv[1] == "starved"
torch.set_num_threads(1)
clock = WaitClock()


class TimedTrainer(trl.SFTTrainer):
    """A callback could not time the waits: the Trainer has work of its own between two steps."""

    is_waiting = False

    def get_batch_samples(self, *arguments):
        # At the end of a stream, it asks again for each step that was left. That is one wait.
        if not self.is_waiting:
            clock.asked()
        batches, items = super().get_batch_samples(*arguments)
        self.is_waiting = not batches
        if batches:
            clock.arrived()
        return batches, items


class Epochs(transformers.TrainerCallback):
    def on_epoch_begin(self, *_, **__):
        clock.begin_epoch()

    def on_epoch_end(self, args, state, control, **_):
        control.should_training_stop = clock.done


def make_tokenizer():
    pieces = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="?"))
    pieces.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    options = {"vocab_size": 500, "special_tokens": ["?", "<pad>", "<end>"], "show_progress": False}
    pieces.train_from_iterator(documents(10, 1000), tokenizers.trainers.BpeTrainer(**options))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=pieces, unk_token="?", pad_token="<pad>", eos_token="<end>"
    )


data = datasets.Dataset.from_dict({"text": documents(160, 3000 if STARVED else 100)})
width = 32 if STARVED else 192
shape = transformers.LlamaConfig(
    vocab_size=512, hidden_size=width, intermediate_size=4 * width, num_hidden_layers=2, num_attention_heads=2
)
settings = trl.SFTConfig(
    str(HOME),
    per_device_train_batch_size=4,
    max_steps=100_000,
    max_length=96,
    use_cpu=True,
    bf16=False,
    gradient_checkpointing=False,
    report_to=[],
    save_strategy="no",
    logging_strategy="no",
    disable_tqdm=True,
)
TimedTrainer(
    transformers.LlamaForCausalLM(shape),
    settings,
    train_dataset=data.to_iterable_dataset() if STARVED else data,
    processing_class=make_tokenizer(),
    callbacks=[Epochs()],
).train()
clock.tell(workers=0)

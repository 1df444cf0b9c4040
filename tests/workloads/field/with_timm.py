"""timm's dataset, loader, model and optimizer, in a thin loop. Usage: with_timm.py starved|fed"""

import sys

from clocks import train_in_epochs
from kit import HOME, jpegs

# isort: split
import timm.data
import timm.optim
import torch

STARVED = sys.argv[1] == "starved"
torch.set_num_threads(1)

files = jpegs(8, (1024, 768) if STARVED else (64, 64))
for number in range(320):
    folder = HOME / "train" / f"class{number % 4}"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{number}.jpg").write_bytes(files[number % len(files)])

loader = timm.data.create_loader(
    timm.data.create_dataset("", str(HOME), "train", is_training=True),
    input_size=(3, 64, 64),
    batch_size=8,
    is_training=True,
    auto_augment="rand-m9-mstd0.5",
    num_workers=1,
    device=torch.device("cpu"),
)
model = timm.create_model("test_resnet", num_classes=4)
optimizer = timm.optim.create_optimizer_v2(model, "sgd", lr=1e-3)


def step(batch):
    images, labels = batch
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()


train_in_epochs(loader, step, workers=1)

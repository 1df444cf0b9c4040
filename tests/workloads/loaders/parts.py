"""The PyTorch parts that several jobs share: two datasets, and a model that really computes."""

import torch
from kit import decode, heavy_blur, jpegs, to_array
from PIL import Image
from torch import nn
from torch.utils.data import Dataset

# One thread, so that a step on the CPU leaves the other core to the loader.
torch.set_num_threads(1)


class Photos(Dataset):
    """Its cost is `heavy_blur`, or without that, decoding."""

    def __init__(self, length=100_000, blur=True):
        self.files, self.length, self.blur = jpegs(), length, blur

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        image = decode(self.files[index % len(self.files)])
        if self.blur:
            image = heavy_blur(image)
        return to_array(image)


class Tilt:
    def __call__(self, image):
        return image.rotate(11, Image.BICUBIC)


class Scans(Dataset):
    """Labelled items, whose cost is `Tilt`."""

    def __init__(self, length=100_000):
        self.files, self.length, self.steps = jpegs(size=(320, 240)), length, [decode, Tilt(), to_array]

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        item = self.files[index % len(self.files)]
        for step in self.steps:
            item = step(item)
        return item, index % 10


class Net(nn.Module):
    """Its cost grows with `depth`, and does not depend on the batch."""

    def __init__(self, depth=4):
        super().__init__()
        self.queries = nn.Parameter(torch.rand(128, 384))
        self.layers = nn.Sequential(*(nn.Sequential(nn.Linear(384, 384), nn.Tanh()) for _ in range(depth)))

    def forward(self, batch):
        return self.layers(self.queries + torch.as_tensor(batch).flatten()[0]).square().mean()


def learn(model, batch):
    """One step of gradient descent, by hand: torch.optim takes seconds to import."""
    model.zero_grad()
    model(batch).backward()
    with torch.no_grad():
        for weight in model.parameters():
            weight -= 1e-4 * weight.grad

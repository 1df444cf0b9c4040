"""ImageNet's usual input pipeline, on JPEG files in memory."""

import io

import numpy as np
import torch
from PIL import Image
from torchvision import transforms

BATCH = 64


def jpeg(seed):
    noise = np.random.default_rng(seed).integers(256, size=(75, 100, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(noise).resize((500, 375), Image.BICUBIC).save(file, "JPEG", quality=90)
    return file.getvalue()


class Photos(torch.utils.data.Dataset):
    files = [jpeg(seed) for seed in range(8)]

    def __init__(self, as_bytes=False):
        to_floats = [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)]
        last = [transforms.PILToTensor()] if as_bytes else to_floats
        self.transform = transforms.Compose(
            [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), *last]
        )

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        return self.transform(Image.open(io.BytesIO(self.files[index % 8])).convert("RGB")), index % 1000


def photos(workers, as_bytes=False, **options):
    options = {"batch_size": BATCH, "pin_memory": True} | options
    return torch.utils.data.DataLoader(Photos(as_bytes), num_workers=workers, **options)

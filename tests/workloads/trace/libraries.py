"""Four items through each preprocessing library."""

import torch

# MONAI needs this decorator, which newer versions of torch lack.
if not hasattr(torch.jit, "interface"):
    torch.jit.interface = lambda kind: kind

import albumentations
import datasets
import kornia.augmentation
import monai.data
import monai.transforms
import numpy
import timm.data
from PIL import Image
from torch.utils.data import DataLoader, Dataset

PIXELS = numpy.zeros((32, 32, 3), numpy.uint8)


class Pixels(Dataset):
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.transform(PIXELS)


def shout(rows):
    return {"text": [text.upper() for text in rows["text"]]}


flips = albumentations.Compose(
    [albumentations.HorizontalFlip(p=1), albumentations.OneOf([albumentations.Blur()], p=1)]
)
medical = monai.transforms.Compose([monai.transforms.RandFlipd("image", prob=1)])
erasing = timm.data.create_transform(16, is_training=True, auto_augment="rand-m9-n2", re_prob=1.0)
batched = kornia.augmentation.AugmentationSequential(kornia.augmentation.RandomInvert(p=1))
for dataset in [
    Pixels(lambda pixels: flips(image=pixels)["image"]),
    monai.data.Dataset([{"image": PIXELS}] * 4, medical),
    Pixels(lambda pixels: erasing(Image.fromarray(pixels))),
    Pixels(lambda pixels: batched(torch.zeros(1, 3, 8, 8))),
    datasets.Dataset.from_dict({"text": list("abcd")}).with_transform(shout),
]:
    assert len(list(DataLoader(dataset, batch_size=2, num_workers=1))) == 2

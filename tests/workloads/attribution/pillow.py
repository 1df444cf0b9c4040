"""Twenty transforms on Pillow images in a DataLoader. Usage: pillow.py fork|spawn|forkserver|none"""

import pathlib
import sys

import torch
from clock import picture, tick, timed
from torchvision import datasets
from torchvision import transforms as T


def first_crop(crops):
    return crops[0]


def pipeline():
    steps = [
        T.Resize(288),
        T.Pad(8),
        T.RandomCrop(288),
        T.RandomHorizontalFlip(1),
        T.RandomVerticalFlip(1),
        T.ColorJitter(hue=0.2),
        T.RandomRotation(20),
        T.RandomAffine(10, interpolation=T.InterpolationMode.BILINEAR),
        T.RandomPerspective(p=1),
        T.RandomAdjustSharpness(2, p=1),
        T.RandomAutocontrast(p=1),
        T.RandomEqualize(p=1),
        T.RandomPosterize(6, p=1),
        T.RandomSolarize(200, p=1),
        T.RandomInvert(p=1),
        T.Grayscale(3),
        T.CenterCrop(272),
        T.FiveCrop(256),
        ("first_crop", T.Lambda(first_crop)),
        T.ToTensor(),
    ]
    return T.Compose(timed(steps))


def load(path):
    tick()
    image = datasets.folder.pil_loader(path)
    tick("Loader")
    return image


def main(method):
    torch.set_num_threads(1)
    folder = pathlib.Path("images/one")
    folder.mkdir(parents=True, exist_ok=True)
    picture(512).save(folder / "a.jpg")
    dataset = datasets.ImageFolder("images", pipeline(), loader=load)
    workers = {} if method == "none" else {"num_workers": 2, "multiprocessing_context": method}
    for _ in torch.utils.data.DataLoader(dataset, 4, sampler=[0] * 240, **workers):
        pass


if __name__ == "__main__":
    main(sys.argv[1])

"""An ordinary torchvision training script: classify.py PHOTOS [--seconds S] [--workers N]."""

import argparse
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets, transforms


def make_transform() -> transforms.Compose:
    steps = [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
    return transforms.Compose(steps)


def make_loader(photos: str, workers: int) -> DataLoader:
    dataset = datasets.ImageFolder(photos, make_transform())
    sampler = RandomSampler(dataset, replacement=True, num_samples=10**8)
    return DataLoader(dataset, batch_size=32, sampler=sampler, num_workers=workers)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("photos")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()

    # The model is tiny, as if a fast GPU ran it.
    torch.set_num_threads(1)
    model = nn.Sequential(nn.MaxPool2d(1, stride=16), nn.Flatten(), nn.Linear(3 * 14 * 14, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    seen, end = 0, time.monotonic() + args.seconds
    for images, labels in make_loader(args.photos, args.workers):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        seen += len(labels)
        if time.monotonic() >= end:
            break
    print(f"{seen / args.seconds:.0f} images a second")


if __name__ == "__main__":
    main()

"""Causes in the trainer's own step, and outside the job. See scenario.py."""

import time

import torch
from kit import Clock
from scenario import SECONDS, Items, main
from torch.utils.data import DataLoader


def fit(loader, work, step=0.02):
    """Calls `work` with each batch and its number, and then sleeps as for a GPU."""
    clock = Clock(SECONDS)
    for number, batch in enumerate(loader):  # where: loop
        with clock:
            work(batch, number)
            time.sleep(step)
        if clock.done:
            break
    clock.tell()


def preprocessing_in_loop(variant):
    """Near: the step runs a convolution too, but as a part of the model."""
    from torchvision.transforms import GaussianBlur

    image, blur, model = torch.rand(3, 128, 128), GaussianBlur(9), torch.nn.Conv2d(3, 8, 9)

    def work(images, _number):
        if variant == "slow":
            blur(images)  # where: in-loop
        if variant == "near":
            model(images)

    items = Items(lambda _: blur(image) if variant == "fixed" else image, 8 if variant == "near" else 0)
    fit(DataLoader(items, 8, num_workers=1), work)


def checkpoints(variant):
    """Near: it saves as often, but little."""
    weights = {"layer": torch.rand(1000 if variant == "near" else 6_000_000)}

    def work(_batch, number):
        if number % (20 if variant == "fixed" else 2) == 0:
            torch.save(weights, "last.pt")  # where: checkpoints

    fit(DataLoader(Items(int, 4 if variant == "near" else 0), 8, num_workers=1), work, 0.01)


def busy_machine(variant):
    """Other programs run beside `slow`. Near: the job's own workers queue for the cores."""
    fit(DataLoader(Items(int, 5), 8, num_workers=4 if variant == "near" else 2), lambda *_: None, 0.002)


if __name__ == "__main__":
    main(globals())

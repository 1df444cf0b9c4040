"""Small PyTorch models, and a step that trains one."""

import torch
from torch import nn

# One thread, so that the step leaves the other core to the loader.
torch.set_num_threads(1)


def convolutions(width):
    """For pictures whose channels come first."""
    return nn.Sequential(
        nn.Conv2d(3, width, 3),
        nn.ReLU(),
        nn.Conv2d(width, width, 3, 2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


def perceptron(inputs, width):
    return nn.Sequential(
        nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, width), nn.GELU(), nn.Linear(width, 1)
    )


def learner(model):
    """A function that takes one step on a batch."""
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)

    def step(batch):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step

"""A small autoencoder whose time goes to MKL: autoencoder.py [--seconds S] [--threads N]."""

import argparse
import time

import torch
from torch import nn


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    encoder = nn.Sequential(nn.Linear(784, 512), nn.Tanh(), nn.Linear(512, 32))
    decoder = nn.Sequential(nn.Linear(32, 512), nn.Tanh(), nn.Linear(512, 784), nn.Sigmoid())
    model = nn.Sequential(encoder, decoder)
    optimizer = torch.optim.Adam(model.parameters())
    batch = torch.rand(256, 784)
    steps, end = 0, time.monotonic() + args.seconds
    while time.monotonic() < end:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(batch), batch).backward()
        optimizer.step()
        steps += 1
    print(f"{steps / args.seconds:.0f} steps a second")


if __name__ == "__main__":
    main()

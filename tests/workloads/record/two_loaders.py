"""Trains on a well-fed DataLoader with workers, and validates on one without."""

import sys
import time

import torch
from torch.utils.data import DataLoader, TensorDataset

data = TensorDataset(torch.zeros(160, 4))
train = DataLoader(
    data, batch_size=4, shuffle=True, num_workers=2, persistent_workers="--persistent" in sys.argv
)
validation = DataLoader(data, batch_size=32)
print("ready", flush=True)
if "--wait" in sys.argv:
    input()
for _ in range(2):
    for loader, seconds in [(train, 0.02), (validation, 0.2)]:
        for _ in enumerate(loader):
            time.sleep(seconds)

"""A DataLoader whose worker hangs at its twentieth item, and says so."""

import time

from torch.utils.data import DataLoader, Dataset


def fetch_remote(index):
    if index == 20:
        print("ready", flush=True)
        time.sleep(20)
    return index


class Items(Dataset):
    def __len__(self):
        return 30

    def __getitem__(self, index):
        return fetch_remote(index)


for _ in DataLoader(Items(), num_workers=1):
    time.sleep(0.01)

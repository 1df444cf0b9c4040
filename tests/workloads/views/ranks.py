"""DDP over gloo under torchrun, in which rank 1's loader is slow."""

import time

import torch
import torch.distributed as dist
from steps import Blur, Compose
from torch.utils.data import DataLoader, Dataset


class Items(Dataset):
    def __init__(self, slow):
        self.slow = slow
        self.transform = Compose([Blur(10 if slow else 1)])

    def __len__(self):
        return 120

    def __getitem__(self, index):
        # Sleeping keeps the rank starved however busy the machine is.
        time.sleep(0.03 if self.slow else 0)
        return self.transform(torch.zeros(8))


dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
for batch in DataLoader(Items(slow=dist.get_rank() == 1), batch_size=4, num_workers=1):
    model(batch).sum().backward()
dist.destroy_process_group()

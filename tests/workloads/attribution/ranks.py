"""DDP over gloo on loopback, in which rank 1 has a slow loader. Run it with torchrun."""

import os
import time

import torch


class Items(torch.utils.data.Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, _):
        time.sleep(0.1 * (os.environ["RANK"] == "1"))
        return torch.rand(16)


torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
for batch in torch.utils.data.DataLoader(Items(), num_workers=1):
    model(batch).sum().backward()
torch.distributed.destroy_process_group()

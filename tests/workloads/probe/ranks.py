"""Two ranks, the second of which fails: ranks.py under torchrun, or ranks.py spawn."""

import os
import sys

import torch
from expect import drain, expect


def train(rank=None):
    if rank is None:
        torch.distributed.init_process_group("gloo")
    else:
        # The other way round than the order of their births suggests.
        torch.distributed.init_process_group(
            "gloo", f"file://{os.getcwd()}/store", rank=1 - rank, world_size=2
        )
    rank = torch.distributed.get_rank()
    drain(torch.utils.data.DataLoader(range(4), batch_size=2 + 2 * rank))
    marks = ["DataLoader <2 2>", "DataLoader <4>"][rank]
    expect(marks, rank=str(rank), world_size="2", exception=[None, "FloatingPointError"][rank])
    torch.distributed.barrier()
    if rank:
        raise FloatingPointError


if __name__ == "__main__":
    if sys.argv[1:] == ["spawn"]:
        torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
    else:
        train()

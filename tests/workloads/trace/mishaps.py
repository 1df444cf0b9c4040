"""What can go wrong with a trace: mishaps.py killed|flood|misfit."""

import os
import signal
import sys

import torch.utils.data
from torch.utils.data import DataLoader, Dataset


class Tick:
    def __call__(self, index):
        if index == 6 and sys.argv[1] == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        return index


class Ticks(Dataset):
    def __init__(self, count):
        self.count, self.tick = count, Tick()

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.tick(index)


def killed():
    try:
        list(DataLoader(Ticks(8), batch_size=4, num_workers=1))
    except RuntimeError as error:
        print("killed" in str(error) or "exited unexpectedly" in str(error))


def flood():
    """Logs far more than a ring holds while our parent, the recorder, is stopped."""
    os.kill(os.getppid(), signal.SIGSTOP)
    try:
        print(sum(len(batch) for batch in DataLoader(Ticks(30_000), batch_size=100)))
    finally:
        os.kill(os.getppid(), signal.SIGCONT)


def misfit():
    """Stands for a torch whose iterator keeps its place under another name."""
    iterator = torch.utils.data.dataloader._MultiProcessingDataLoaderIter

    def get(self):
        if "_feedscope_probe" in sys._getframe(1).f_code.co_filename:
            raise AttributeError("_rcvd_idx")
        return self.place

    iterator._rcvd_idx = property(get, lambda self, value: setattr(self, "place", value))
    print(len(list(DataLoader(Ticks(8), batch_size=4, num_workers=1))))


globals()[sys.argv[1]]()

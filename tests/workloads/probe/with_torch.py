"""PyTorch's loaders and optimizers, and the libraries of the `torch` environment."""

import contextlib
import threading

import torch
from expect import drain, expect, run
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

TEN = TensorDataset(torch.rand(10, 3), torch.arange(10))


class Stream(IterableDataset):
    """Has a loader of its own inside, of which nothing is to be marked."""

    def __iter__(self):
        return iter(DataLoader(range(7), batch_size=None))


class Broken(TensorDataset):
    def __getitem__(self, index):
        return 1 // (index - 5)


def time_first(items):
    return torch.stack([row for row, _ in items], dim=1), {
        "labels": torch.stack([label for _, label in items])
    }


def loaders():
    drain(DataLoader(TEN, batch_size=4, shuffle=True), 2)
    names = {"dataset": "TensorDataset", "sampler": "RandomSampler", "collate": "default_collate"}
    expect("DataLoader <4 4 2> <4 4 2>", workers=0, batch_size=4, stream=0, pin_memory=0, in_order=1, **names)

    kept = DataLoader(TEN, batch_size=6, num_workers=1, persistent_workers=True, collate_fn=time_first)
    next(iter(kept))
    drain(kept, 2)
    expect("DataLoader <6 <6 4> <6 4>", workers=1, prefetch=2, persistent=1, collate="time_first")

    for workers, context in [(0, None), (1, "fork"), (1, "spawn")]:
        drain(DataLoader(Stream(), batch_size=3, num_workers=workers, multiprocessing_context=context))
        expect("DataLoader <3 3 1>", workers=workers, stream=1, batch_size=3, dataset="Stream")

    batches = iter(DataLoader(Broken(torch.rand(10)), batch_size=4))
    for _ in range(5):
        with contextlib.suppress(ZeroDivisionError, StopIteration):
            next(batches)
    expect("DataLoader <4 ! 2>")

    thread = threading.Thread(target=drain, args=[DataLoader(TEN, batch_size=5)])
    thread.start()
    thread.join()
    expect("DataLoader <5 5>")


def optimizers():
    class Clipped(torch.optim.SGD):
        def step(self):
            super().step()

    class Own(torch.optim.Optimizer):
        def step(self):
            pass

    weight = torch.ones(3, requires_grad=True)
    plain, clipped, closed = (kind([weight], lr=0.1) for kind in (torch.optim.SGD, Clipped, torch.optim.Adam))
    for _ in range(3):
        torch.autograd.grad(weight.sum(), weight)
        torch.utils.checkpoint.checkpoint(torch.sin, weight, use_reentrant=True).sum().backward()
        plain.step()
    clipped.step()
    Own([weight], {}).step()
    expect("torch.optim 1 steps", optimizer="Own")
    for _ in range(2):
        closed.step(lambda: weight.sum().backward())
    expect("torch.optim 3 steps", optimizer="SGD")
    expect("torch.optim 1 steps", optimizer="Clipped")
    expect("torch.optim 2 steps", optimizer="Adam")
    expect("autograd 5 backward")


def timm():
    from timm.data.loader import MultiEpochsDataLoader, PrefetchLoader

    pictures = TensorDataset(torch.zeros(10, 3, 2, 2, dtype=torch.uint8), torch.arange(10))
    drain(PrefetchLoader(MultiEpochsDataLoader(pictures, batch_size=4), device=torch.device("cpu")), 2)
    expect("DataLoader <4 4 2> <4 4 2>", batch_size=4, sampler="SequentialSampler")


def monai():
    # MONAI needs this decorator, which newer versions of torch lack.
    vars(torch.jit).setdefault("interface", lambda kind: kind)
    from monai.data import ThreadDataLoader

    drain(ThreadDataLoader(TEN, batch_size=4, num_workers=0), 2)
    # Once where the job takes them, and once on the thread that fetches ahead.
    expect("DataLoader <4 4 2> <4 4 2>", batch_size=4)
    expect("DataLoader <4 4 2> <4 4 2>", batch_size=4)


def datasets():
    import datasets

    stream = datasets.Dataset.from_dict({"number": range(10)}).to_iterable_dataset()
    drain(stream.iter(batch_size=4))
    expect("IterableDataset <4 4 2>", stream=1, batch_size=4)
    drain(stream.take(2))
    expect("IterableDataset <? ?>")
    drain(DataLoader(stream, batch_size=5, num_workers=1))
    expect("DataLoader <5 5>", dataset="IterableDataset")


if __name__ == "__main__":
    import torch.utils.checkpoint

    run(globals())

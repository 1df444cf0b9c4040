"""PyTorch loops as people write them: with_torch.py LOOP WORKERS."""

import itertools
import os
import queue
import sys
import tempfile
import threading
import time

import torch
import torchvision
from gpu_clock import Clock
from photos import BATCH, Photos, photos
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision.transforms import v2

WORKERS = int(sys.argv[2])


def resnet():
    model = torchvision.models.resnet50().cuda()
    return model, torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)


def update(model, optimizer, images, labels):
    optimizer.zero_grad()
    loss = cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    return loss


def train(loader, step, warm=False):
    clock = Clock(warm)
    for batch in loader:
        clock.arrived()
        step(clock, *batch)
        if clock.done:
            break
        clock.asked()
    clock.tell()


def moved(*tensors):
    return [tensor.cuda(non_blocking=True) for tensor in tensors]


def queued():
    """Nothing waits for the GPU."""
    trainer = resnet()
    train(photos(WORKERS), lambda _, *batch: update(*trainer, *moved(*batch)))


def stepless():
    """No GPU sets a ceiling, so workers gain until the cores are full."""
    train(photos(WORKERS, as_bytes=True, pin_memory=False, batch_size=32), lambda *_: time.sleep(0.002))


def hidden():
    """The loop itself loads, while the GPU works through its queue."""

    class Fetched(torch.utils.data.IterableDataset):
        def __iter__(self):
            batch = (
                torch.rand(2 * BATCH, 3, 224, 224).pin_memory(),
                torch.zeros(2 * BATCH).long().pin_memory(),
            )
            while True:
                time.sleep(0.02)
                yield batch

    trainer = resnet()
    loader = DataLoader(Fetched(), batch_size=None)
    train(loader, lambda _, *batch: update(*trainer, *moved(*batch)))


def tiny():
    """Kernels end sooner than they can be launched."""
    trainer = resnet()
    train(photos(WORKERS, batch_size=2), lambda _, *batch: update(*trainer, *moved(*batch)))


def tutorial(pinned=False):
    """Copies that block, and a loss that is read in every step."""
    trainer, losses = resnet(), []

    def step(clock, images, labels):
        with clock.at("copy"):
            images, labels = images.to("cuda"), labels.to("cuda")  # copy
        loss = update(*trainer, images, labels)
        losses.append(loss.item())  # sync

    train(photos(WORKERS, pin_memory=pinned), step)


def pinned():
    tutorial(pinned=True)


def metrics():
    """Python works on the loss, after the queue has run empty."""
    trainer = resnet()

    def step(clock, *batch):
        loss = update(*trainer, *moved(*batch)).item()  # sync
        with clock.at("other"):
            sorted(str(loss * index) for index in range(25_000))  # other

    train(photos(WORKERS), step)


def in_loop():
    trainer, blur = resnet(), torchvision.transforms.GaussianBlur(5)

    def step(clock, images, labels):
        with clock.at("other"):
            images = blur(images)  # blur
        update(*trainer, *moved(images, labels))

    train(photos(WORKERS), step)


def augmented():
    """Each picture is augmented on the GPU, by itself."""
    trainer = resnet()
    augment = v2.Compose([v2.ColorJitter(0.4, 0.4, 0.4), v2.ToDtype(torch.float32, scale=True)])

    def step(clock, *batch):
        images, labels = moved(*batch)
        with clock.at("other"):
            images = torch.stack([augment(image) for image in images])  # augment
        update(*trainer, images, labels)

    train(photos(WORKERS, as_bytes=True), step)


def prefetched():
    """The next batch is copied on a second stream."""
    trainer, stream = resnet(), torch.cuda.Stream()

    def ahead(loader):
        ready = None
        for batch in loader:
            with torch.cuda.stream(stream):
                coming = moved(*batch)
            if ready:
                yield ready
            torch.cuda.current_stream().wait_stream(stream)
            for tensor in coming:
                tensor.record_stream(torch.cuda.current_stream())
            ready = coming

    train(ahead(photos(WORKERS)), lambda _, *batch: update(*trainer, *batch))


def accumulated():
    model, optimizer = resnet()

    def step(clock, *batch):
        images, labels = moved(*batch)
        with torch.autocast("cuda", torch.bfloat16):
            loss = cross_entropy(model(images), labels) / 4
        loss.backward()
        if len(clock.waits) % 4 == 1:
            optimizer.step()
            optimizer.zero_grad()

    train(photos(WORKERS), step)


def saved():
    model, optimizer = resnet()

    def step(clock, *batch):
        update(model, optimizer, *moved(*batch))
        if len(clock.waits) % 30 == 0:
            with clock.at("checkpoint"), tempfile.NamedTemporaryFile() as file:
                torch.save([model.state_dict(), optimizer.state_dict()], file.name)  # checkpoint

    train(photos(WORKERS), step)


def recurrent():
    """The GPU idles among many small kernels, and a long last one then hides the wait for data."""

    class Rows(torch.utils.data.IterableDataset):
        def __iter__(self):
            while True:
                time.sleep(0.01)
                yield torch.rand(8192)

    model = nn.ModuleList([nn.Linear(8192, 8192), nn.GRUCell(64, 64)]).cuda()
    optimizer, base = torch.optim.SGD(model.parameters(), 1e-9), torch.rand(6144, 8192, device="cuda")

    def step(_, row):
        state = model[0](base * row.cuda(non_blocking=True))[:8, :64]
        for _ in range(120):
            state = model[1](state, state)
        state.sum().backward()
        optimizer.step()

    train(DataLoader(Rows(), pin_memory=True), step)


def resident():
    """The dataset's tensors are on the GPU, where no worker could read them."""
    model = torchvision.models.resnet18().cuda()
    trainer = model, torch.optim.SGD(model.parameters(), lr=1e-4)
    pictures = torch.rand(400_000, 3, 32, 32, device="cuda")
    data = TensorDataset(pictures, torch.zeros(len(pictures), device="cuda").long())
    train(DataLoader(data, 1024, shuffle=True), lambda _, *batch: update(*trainer, *batch))


def threaded():
    """A thread asks the loader, so no mark shows the trainer's slow first step."""
    trainer, ready = resnet(), queue.Queue(3)

    def ahead(loader):
        threading.Thread(target=lambda: [ready.put(batch) for batch in loader], daemon=True).start()
        yield from iter(ready.get, None)

    train(ahead(photos(WORKERS)), lambda _, *batch: update(*trainer, *moved(*batch)))


def validated():
    """Training is fed. Evaluation has no workers, and is over within a few of the driver's intervals."""
    (model, optimizer), clock = resnet(), Clock()
    batches, held_out = iter(photos(WORKERS)), DataLoader(Subset(Photos(), range(3 * BATCH)), BATCH)
    while not clock.done:
        for batch in itertools.islice(batches, 30):
            clock.arrived()
            update(model.train(), optimizer, *moved(*batch))
            clock.asked()
        for images, _ in held_out:
            clock.arrived()
            with torch.no_grad():
                model.eval()(images.cuda()).sum().item()
            clock.asked()
    clock.tell()


def graphed():
    """The whole step is one CUDA graph."""
    trainer, graph, stream = resnet(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    fixed = torch.rand(BATCH, 3, 224, 224, device="cuda"), torch.zeros(BATCH, device="cuda").long()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            update(*trainer, *fixed)
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        update(*trainer, *fixed)

    def step(_, images, labels):
        fixed[0].copy_(images, non_blocking=True)
        fixed[1].copy_(labels, non_blocking=True)
        graph.replay()

    train(photos(WORKERS), step, warm=True)


def compiled():
    """Few wide layers, which compile quickly."""
    wide = [layer for _ in range(3) for layer in (nn.Conv2d(512, 512, 3), nn.GELU())]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    model = nn.Sequential(nn.Conv2d(3, 512, 4, 4), *wide, *head).cuda()
    trainer = torch.compile(model), torch.optim.SGD(model.parameters(), lr=1e-4)
    train(photos(WORKERS), lambda _, *batch: update(*trainer, *moved(*batch)))


def distributed():
    """NCCL, with as many ranks as torchrun starts."""
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl")
    model, optimizer = resnet()
    model = nn.parallel.DistributedDataParallel(model)

    def step(_, *batch):
        torch.distributed.all_reduce(update(model, optimizer, *moved(*batch)).detach())

    train(photos(WORKERS), step)
    torch.distributed.destroy_process_group()


torch.set_num_threads(1)
globals()[sys.argv[1]]()

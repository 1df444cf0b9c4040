"""A ResNet on a real GPU, in one of six states: resnet.py STATE. It prints its truth.

The truth of how busy the GPU was comes from CUDA events. Before training, the step is timed with the queue
kept full, which gives the time of its kernels without gaps. Training then counts steps by the clock.
Loading is a sleep, sized by that time, so that each state holds on any GPU.
"""

import json
import sys
import time

import torch
import torchvision
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms.functional import gaussian_blur

STATES = ["starved", "fed", "hidden", "launch-bound", "pageable", "in-loop"]
SECONDS = 15
WORKERS = 4


class Slow(Dataset):
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return torch.zeros(8)


class Trainer:
    def __init__(self, batch, side):
        self.model = torchvision.models.resnet50().cuda()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-4)
        self.images = torch.randn(batch, 3, side, side, device="cuda")
        self.labels = torch.randint(1000, (batch,), device="cuda")

    def forward(self):
        self.optimizer.zero_grad()
        self.loss = torch.nn.functional.cross_entropy(self.model(self.images), self.labels)

    def backward(self):
        self.loss.backward()

    def update(self):
        self.optimizer.step()

    def step(self):
        self.forward()
        self.backward()
        self.update()

    def kernel_seconds(self):
        """Times each part behind a long kernel. A whole step may have more launches than the queue holds."""
        totals = []
        for _ in range(9):
            total = 0.0
            for part in (self.forward, self.backward, self.update):
                start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
                torch.cuda._sleep(200_000_000)
                start.record()
                part()
                end.record()
                end.synchronize()
                total += start.elapsed_time(end) / 1e3
            totals.append(total)
        return sorted(totals)[len(totals) // 2]


def repeats(work, seconds):
    """How many calls of `work` take about that long."""
    work()
    start = time.monotonic()
    work()
    return max(1, round(seconds / (time.monotonic() - start)))


def main(state):
    torch.set_num_threads(1)
    trainer = Trainer(2, 64) if state == "launch-bound" else Trainer(128, 224)
    kernels = trainer.kernel_seconds()
    pageable, photo = torch.zeros(16 << 20), torch.rand(3, 224, 224)
    copies = repeats(pageable.cuda, kernels) if state == "pageable" else 0
    blurs = repeats(lambda: gaussian_blur(photo, 9), 3 * kernels) if state == "in-loop" else 0
    workers = 0 if state == "hidden" else WORKERS
    loading = {"starved": 2.5 * WORKERS * kernels, "hidden": 0.4 * kernels}.get(state, 0)

    steps, began = 0, None
    for batch in DataLoader(Slow(loading), batch_size=None, num_workers=workers, pin_memory=not copies):
        began = began or time.monotonic()
        batch.cuda(non_blocking=True)
        for _ in range(copies):
            pageable.cuda()
        for _ in range(blurs):
            gaussian_blur(photo, 9)
        trainer.step()
        steps += 1
        if time.monotonic() - began > SECONDS:
            torch.cuda.synchronize()
            seconds = time.monotonic() - began
            break
    print("TRUTH", json.dumps({"batches_per_second": steps / seconds, "gpu_busy": steps * kernels / seconds}))


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU that it can use")
    if sys.argv[1] not in STATES:
        sys.exit(f"the states are {', '.join(STATES)}")
    main(sys.argv[1])

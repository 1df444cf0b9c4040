"""A thread takes a DataLoader's batches and hands them on. Usage: wrapped.py FUNCTION fed|starved"""

import collections
import threading

from handmade import prefetch
from kit import Clock, dispatch, leave, train_on_stream
from parts import Net, Photos, Scans, learn
from torch.utils.data import DataLoader


def generator(how):
    loader = DataLoader(Photos(), 8, num_workers=0 if how == "fed" else 1)
    train_on_stream(prefetch(loader), 0.15 if how == "fed" else 0.02, batch_size=8, costly="heavy_blur")


class ReadAhead(threading.Thread):
    def __init__(self, loader):
        super().__init__(daemon=True)
        self.loader, self.ready, self.changed = loader, collections.deque(), threading.Condition()
        self.start()

    def run(self):
        for images, _ in self.loader:
            with self.changed:
                self.changed.wait_for(lambda: len(self.ready) < 3)
                self.ready.append(images)
                self.changed.notify()

    def __iter__(self):
        return self

    def __next__(self):
        with self.changed:
            self.changed.wait_for(lambda: self.ready)
            self.changed.notify()
            return self.ready.popleft()


def thread_class(how):
    model, clock = Net(24 if how == "fed" else 2), Clock()
    for _number, images in enumerate(ReadAhead(DataLoader(Scans(), 4, num_workers=1))):
        with clock:
            learn(model, images)
        if clock.done:
            break
    clock.tell(4, costly="Tilt")


if __name__ == "__main__":
    dispatch(globals())
    leave()

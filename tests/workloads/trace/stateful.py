"""torchdata's StatefulDataLoader for two epochs of three batches each. It prints its state."""

from torch.utils.data import Dataset, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader


class Numbers(Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return index


class Counter(IterableDataset):
    def __iter__(self):
        self.place = 0
        return self

    def __next__(self):
        self.place += 1
        if self.place > 6:
            raise StopIteration
        return self.place

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


def show(state):
    return (
        {key: show(value) for key, value in state.items() if "seed" not in key}
        if type(state) is dict
        else state
    )


for data, workers, persistent in [(Numbers(), 0, False), (Numbers(), 2, True), (Counter(), 1, False)]:
    loader = StatefulDataLoader(data, 2, num_workers=workers, persistent_workers=persistent)
    for _ in range(2):
        for batch in loader:
            print(batch.tolist(), show(loader.state_dict()))

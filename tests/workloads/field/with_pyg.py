"""PyTorch Geometric's loader and a graph network. Usage: with_pyg.py starved|fed"""

import sys

from clocks import train_in_epochs

# isort: split
import torch

# This PyG compiles some classes as it loads, with a function that this PyTorch has dropped.
torch.jit.script = lambda plain, **_: plain

from torch_geometric import datasets, loader, nn, transforms  # noqa: E402

STARVED = sys.argv[1] == "starved"
torch.set_num_threads(1)

transform = transforms.AddRandomWalkPE(20) if STARVED else None
graphs = datasets.FakeDataset(256, avg_num_nodes=150, avg_degree=6, num_channels=16, transform=transform)
workers = int(STARVED)
batches = loader.DataLoader(graphs, 8, shuffle=True, num_workers=workers)
model = nn.GIN(16, 32 if STARVED else 256, 3, out_channels=10)
optimizer = torch.optim.Adam(model.parameters())


def step(batch):
    optimizer.zero_grad()
    scores = nn.global_mean_pool(model(batch.x, batch.edge_index), batch.batch)
    torch.nn.functional.cross_entropy(scores, batch.y).backward()
    optimizer.step()


train_in_epochs(batches, step, workers=workers, costly="AddRandomWalkPE" if STARVED else None)

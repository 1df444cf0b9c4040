"""The same for PyTorch: batches, weights, random state, pickles, threads, and what torch.compile makes."""

import hashlib
import os
import pickle

import torch
from expect import expect
from torch._dynamo.utils import counters

torch.manual_seed(1)
model = torch.nn.Linear(3, 1)
optimizer = torch.optim.Adam(model.parameters())
loader = torch.utils.data.DataLoader(torch.rand(8, 3).tolist(), 4, shuffle=True, collate_fn=torch.tensor)
graphs = []


def keep(graph, _):
    graphs.append(graph.code)
    return graph.forward


@torch.compile(backend=keep)
def step(batches):
    optimizer.zero_grad()
    batch = next(batches)
    model(batch).sum().backward()
    optimizer.step()
    return batch


for _ in range(2):
    batches = iter(loader)
    print(step(batches), step(batches))
expect("DataLoader <4 4 <4 4")
expect("torch.optim 4 steps")
expect("autograd 4 backward")


class Halve(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        self.param_groups[0]["params"][0].mul_(0.5)


# This step is all in one graph, where nothing can be marked.
halve = Halve(model.parameters(), {})
torch.compile(lambda: halve.step(), backend=keep, fullgraph=True)()

print(model.state_dict(), optimizer.state_dict(), torch.rand(2), len(os.listdir("/proc/self/task")))
print(hashlib.sha256(pickle.dumps(loader)).hexdigest(), sorted(vars(optimizer)), sorted(vars(batches)))
print(*graphs, sum(counters["graph_break"].values()), sep="\n")

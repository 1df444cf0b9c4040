"""Trains on the GPU by every road that a profiler could disturb, and prints what came of it."""

import hashlib
import json
import os
import time

import torch
from torch import nn

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.manual_seed(0)
torch.use_deterministic_algorithms(True)
data = torch.utils.data.TensorDataset(torch.randn(32768, 512), torch.randn(32768, 512))
loader = torch.utils.data.DataLoader(data, batch_size=128, shuffle=True, num_workers=2)
model = nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Dropout(), nn.Linear(2048, 512))

# A profiler that started CUDA would spoil every later fork.
sum(1 for _ in loader)
started_early = torch._C._cuda_hasPrimaryContext(0)

optimizer = torch.optim.Adam(model.cuda().parameters(), capturable=True)
fixed = [torch.zeros(128, 512, device="cuda") for _ in range(2)]


def update(model, inputs, targets):
    optimizer.zero_grad()
    nn.functional.mse_loss(model(inputs), targets).backward()
    optimizer.step()


stream = torch.cuda.Stream()
stream.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(stream):
    for batch in loader:
        update(model, *(tensor.cuda() for tensor in batch))
torch.cuda.current_stream().wait_stream(stream)

graph, batches = torch.cuda.CUDAGraph(), iter(loader)
# The probe pauses between its events, and is to queue some during the capture.
time.sleep(5)
with torch.cuda.graph(graph):
    next(batches)
    with torch.cuda.stream(stream):
        next(batches)
    update(model, *fixed)
for batch in batches:
    for target, tensor in zip(fixed, batch, strict=True):
        target.copy_(tensor)
    graph.replay()

compiled = torch.compile(model)
for batch in loader:
    update(compiled, *(tensor.cuda() for tensor in batch))

state = [*model.parameters(), torch.get_rng_state(), torch.cuda.get_rng_state()]
digest = hashlib.sha256(b"".join(tensor.detach().cpu().numpy().tobytes() for tensor in state)).hexdigest()
counters = torch._dynamo.utils.counters
graphs = {"graphs": counters["stats"]["unique_graphs"], "breaks": sum(counters["graph_break"].values())}
print("TRUTH", json.dumps({"digest": digest, "started_early": started_early, **graphs}))

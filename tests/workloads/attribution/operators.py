"""Trains without workers under torch.profiler, and prints each operator's own seconds."""

import json

import torch
from torchvision import transforms

torch.set_num_threads(1)
normalise = transforms.Compose([transforms.Normalize([0.5], [0.2])])
images = torch.rand(1, 1024, 1024)
model = torch.nn.Sequential(torch.nn.Linear(1024, 256), torch.nn.Tanh(), torch.nn.Linear(256, 1024))


class Items(torch.utils.data.Dataset):
    def __len__(self):
        return 60

    def __getitem__(self, _):
        return normalise(images)[0]


with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
    for batch in torch.utils.data.DataLoader(Items(), None):
        torch.nn.functional.mse_loss(model(batch), batch).backward()
events = [event for event in profiler.key_averages() if event.key.startswith("aten::")]
print(json.dumps({event.key: event.self_cpu_time_total / 1e6 for event in events}))

"""timm's loader, which copies and normalises on a second stream, before a ViT: with_timm.py WORKERS."""

import sys

import timm
import torch
from gpu_clock import Clock
from photos import BATCH, Photos

model = timm.create_model("vit_base_patch16_224").cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
loader = timm.data.create_loader(
    Photos(),
    (3, 224, 224),
    BATCH,
    is_training=True,
    num_workers=int(sys.argv[1]),
    pin_memory=True,
    # At exit, PyTorch would wait five seconds for each worker of a loader that pins.
    persistent_workers=False,
)
clock = Clock()
for images, labels in loader:
    clock.arrived()
    with torch.autocast("cuda", torch.bfloat16):
        loss = torch.nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if clock.done:
        break
    clock.asked()
clock.tell()

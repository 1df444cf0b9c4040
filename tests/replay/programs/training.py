"""Samples torchvision transforms and an autoencoder's training on one thread: `training.py SECONDS`."""

import ctypes
import io
import sys
import time

import torch
from PIL import Image
from torch import nn
from torchvision import transforms

torch.set_num_threads(1)
photo = io.BytesIO()
Image.effect_noise((500, 375), 40).convert("RGB").save(photo, "JPEG")
steps = transforms.Compose([transforms.RandomResizedCrop(32), transforms.ToTensor()])
model = nn.Sequential(nn.Flatten(), nn.Linear(3072, 128), nn.Tanh(), nn.Linear(128, 3072), nn.Sigmoid())
optimizer = torch.optim.Adam(model.parameters())

capture = ctypes.PyDLL("./capture.so")
capture.capture_open()
capture.capture_every(1000)
end = time.process_time() + float(sys.argv[1])
while time.process_time() < end:
    batch = torch.stack([steps(Image.open(photo)) for _ in range(2)] * 16)
    optimizer.zero_grad()
    nn.functional.mse_loss(model(batch), batch.flatten(1)).backward()
    optimizer.step()
capture.capture_every(0)
capture.capture_close()

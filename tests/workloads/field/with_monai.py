"""MONAI's SupervisedTrainer, which runs on Ignite. Usage: with_monai.py starved|fed"""

import sys

from clocks import WaitClock
from kit import HOME

# isort: split
import nibabel
import numpy as np
import torch

# This MONAI needs a decorator that this PyTorch has dropped.
torch.jit.interface = lambda declared: declared

from ignite.engine import Events  # noqa: E402
from monai import data, engines, losses, networks, transforms  # noqa: E402

STARVED, KEYS = sys.argv[1] == "starved", ["image", "label"]
torch.set_num_threads(1)

scan = np.random.default_rng(0).random((48, 48, 48), np.float32)
nibabel.save(nibabel.Nifti1Image(scan, np.eye(4)), HOME / "scan.nii")
steps = [
    transforms.LoadImaged(KEYS, ensure_channel_first=True),
    transforms.ScaleIntensityd("image"),
    *([transforms.Rand3DElasticd(KEYS, (3, 5), (10, 20), prob=1.0)] if STARVED else []),
    transforms.RandSpatialCropd(KEYS, 24 if STARVED else 32),
    transforms.RandFlipd(KEYS, 0.5),
]
scans = [dict.fromkeys(KEYS, str(HOME / "scan.nii"))] * 48
cached = data.CacheDataset(scans, transforms.Compose(steps), progress=False)
if STARVED:
    loader = data.DataLoader(cached, batch_size=2, shuffle=True, num_workers=1)
else:
    loader = data.ThreadDataLoader(cached, batch_size=2, shuffle=True)

model = networks.nets.UNet(3, 1, 1, (4, 8) if STARVED else (16, 32, 64), (2,) if STARVED else (2, 2))
optimizer = torch.optim.Adam(model.parameters())
trainer = engines.SupervisedTrainer("cpu", 1000, loader, model, optimizer, losses.DiceLoss(sigmoid=True))
clock = WaitClock()
trainer.add_event_handler(Events.EPOCH_STARTED, clock.begin_epoch)
trainer.add_event_handler(Events.GET_BATCH_STARTED, clock.asked)
trainer.add_event_handler(Events.GET_BATCH_COMPLETED, clock.arrived)
trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: clock.done and trainer.terminate())
trainer.run()
clock.tell(workers=int(STARVED), costly="Rand3DElasticd" if STARVED else None)

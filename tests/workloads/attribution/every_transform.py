"""Runs every transform of torchvision's v1 or v2 for about the same time. Usage: every_transform.py v1|v2"""

import inspect
import sys
import time
import warnings

import torch
import truth
from clock import picture
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

SECONDS = 0.06
NOT_STEPS = {"Compose", "RandomApply", "RandomChoice", "RandomOrder", "Transform", "Lambda"}
ARGUMENTS = {
    "CenterCrop": [64],
    "ColorJitter": [0.4, 0.4, 0.4, 0.1],
    "ConvertBoundingBoxFormat": ["CXCYWH"],
    "ConvertImageDtype": [torch.float64],
    "FiveCrop": [64],
    "GaussianBlur": [5],
    "JPEG": [50],
    "LinearTransformation": [torch.eye(3 * 16 * 16), torch.zeros(3 * 16 * 16)],
    "Normalize": [[0.5] * 3, [0.2] * 3],
    "Pad": [8],
    "RandomAdjustSharpness": [2],
    "RandomAffine": [20],
    "RandomCrop": [64],
    "RandomPosterize": [3],
    "RandomResize": [64, 96],
    "RandomResizedCrop": [96],
    "RandomRotation": [20],
    "RandomShortestSize": [96],
    "RandomSolarize": [100],
    "Resize": [96],
    "ScaleJitter": [(96, 96)],
    "SetClampingMode": ["hard"],
    "TenCrop": [64],
    "ToDtype": [torch.float64],
    "UniformTemporalSubsample": [2],
}


def data_for(name):
    image, tensor = picture(128), torch.rand(3, 128, 128)
    boxes = tv_tensors.BoundingBoxes([[8, 8, 100, 100]], format="XYXY", canvas_size=(128, 128))
    if name == "LinearTransformation":
        return torch.rand(3, 16, 16)
    if name in ("CutMix", "MixUp"):
        return torch.rand(4, 3, 64, 64), torch.eye(4)
    if name == "UniformTemporalSubsample":
        return torch.rand(8, 3, 64, 64)
    if "KeyPoints" in name:
        return {"points": tv_tensors.KeyPoints([[[8, 8]]], canvas_size=(128, 128))}
    if "Box" in name or name in ("RandomIoUCrop", "SetClampingMode"):
        return {"image": image, "boxes": boxes, "labels": torch.tensor([1])}
    needs_tensor = (
        "ConvertImageDtype",
        "GaussianNoise",
        "Normalize",
        "RandomErasing",
        "ToDtype",
        "ToPILImage",
    )
    return tensor if name in needs_tensor or name == "ToPureTensor" else image


def main(library):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for name, cls in inspect.getmembers(library, inspect.isclass):
        if name in NOT_STEPS or not any("__call__" in vars(base) for base in cls.__mro__):
            continue
        pipeline, data = library.Compose([cls(*ARGUMENTS.get(name, []))]), data_for(name)
        start, seconds, calls, modules = time.thread_time(), SECONDS, 0, len(sys.modules)
        pipeline(data)
        # A first call that imports something is part start-up and part transform. It is left out, and a
        # longer run makes it matter little.
        if len(sys.modules) > modules:
            start, seconds = time.thread_time(), 4 * SECONDS
        while time.thread_time() < start + seconds:
            for _ in range(8):
                pipeline(data)
            calls += 8
        # The loop and the container are much of the quickest transforms' time, and belong to other rows.
        # So they are timed around a step that does nothing, and taken off.
        hollow, middle = library.Compose([id]), time.thread_time()
        for _ in range(calls // 8):
            time.thread_time()
            for _ in range(8):
                hollow(data)
        truth.add(name, start + 2 * (time.thread_time() - middle))


if __name__ == "__main__":
    main({"v1": v1, "v2": v2}[sys.argv[1]])

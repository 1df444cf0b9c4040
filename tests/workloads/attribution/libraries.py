"""One pipeline for each preprocessing library, with the truth logged. Usage: libraries.py NAME"""

import io
import sys
import time

import numpy as np
import truth
from clock import picture, pixels, repeat, tick, timed, word_tokenizer
from PIL import Image

SECONDS = 3


def sharpen(image):
    return np.sort(np.asarray(image), axis=0)


def torchvision_v2():
    import torch
    from torchvision.transforms import v2

    torch.set_num_threads(1)
    inner = v2.Compose(timed([v2.ColorJitter(0.4, 0.4, 0.4), v2.GaussianBlur(5)]))
    first = timed([v2.RandomResizedCrop(256, scale=(0.9, 1)), v2.RandomRotation(30)])
    last = timed([v2.ToDtype(torch.float32, scale=True), ("sharpen", v2.Lambda(sharpen))])
    pipeline = v2.Compose([*first, v2.RandomApply([inner], p=1), *last])
    image = v2.functional.to_image(picture(512))
    repeat(lambda: pipeline(image), SECONDS)


def albumentations():
    import albumentations as A
    import cv2

    class Tick(A.NoOp):
        def __init__(self, step):
            super().__init__(p=1)
            self.step = step

        def __call__(self, **data):
            tick(self.step)
            return data

    def rank(image, **_):
        return np.sort(image, axis=0)

    cv2.setNumThreads(0)
    inner = A.Sequential(timed([A.MedianBlur((5, 5), p=1), A.HueSaturationValue(p=1)], Tick), p=1)
    steps = [A.Rotate(p=1), A.ImageCompression(p=1), ("rank", A.Lambda(image=rank)), A.Normalize()]
    pipeline = A.Compose([A.OneOf([inner], p=1), *timed(steps, Tick)])
    image = np.asarray(picture(512))
    _, jpeg = cv2.imencode(".jpg", pixels(512))

    class ImageDataset:
        def __getitem__(self, _):
            tick()
            cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
            tick("Loader")
            return pipeline(image=image)

    repeat(lambda: ImageDataset()[0], SECONDS)


def monai():
    import torch

    if not hasattr(torch.jit, "interface"):
        torch.jit.interface = lambda cls: cls
    from monai import data
    from monai import transforms as M

    torch.set_num_threads(1)
    steps = [
        M.RandGaussianNoised("x", prob=1),
        M.GaussianSmoothd("x", 1.0),
        M.RandRotated("x", 0.3, prob=1),
        ("sharpen", M.Lambdad("x", sharpen)),
        ("apply_pending", M.Compose([M.Rotated("x", (0.2, 0, 0)), M.Flipd("x", 0)], lazy=True)),
    ]
    volume = {"x": data.MetaTensor(torch.rand(1, 56, 56, 56))}
    dataset = data.Dataset([volume], M.Compose(timed(steps), lazy=None))
    repeat(lambda: dataset[0], SECONDS)


def timm():
    import torch
    from timm.data import auto_augment, random_erasing, transforms
    from torchvision.transforms import Compose

    torch.set_num_threads(1)
    names = {"Rotate": "rotate", "ShearX": "shear_x", "Sharpness": "sharpness", "Color": "color"}
    policy = timed([(row, auto_augment.AugmentOp(op, prob=1, magnitude=7)) for op, row in names.items()])
    first = timed([transforms.RandomResizedCropAndInterpolation(320)])
    last = timed([transforms.MaybeToTensor(), random_erasing.RandomErasing(1, mode="pixel", device="cpu")])
    pipeline = Compose([*first, auto_augment.AutoAugment([policy]), *last])
    image = picture(640)
    repeat(lambda: pipeline(image), SECONDS)


def kornia():
    import kornia.augmentation as K
    import torch

    class Tick(torch.nn.Module):
        def __init__(self, step):
            super().__init__()
            self.step = step

        def forward(self, batch):
            tick(self.step)
            return batch

    torch.set_num_threads(1)
    steps = [K.RandomAffine(20, p=1), K.ColorJiggle(0.2, 0.2), K.RandomGaussianBlur(5, (1, 2), p=1)]
    steps.append(K.RandomSharpness(p=1))
    pipeline = K.AugmentationSequential(*timed(steps, Tick))
    # Small, since the first call has samples but no logged truth.
    batch = torch.rand(1, 3, 224, 224)
    repeat(lambda: pipeline(batch), SECONDS)


def huggingface():
    import datasets

    words = [f"w{number * 7919 % 10007}" for number in range(400)]
    texts = [" ".join(words[start:] + words[:start]) for start in range(256)]
    tokenizer = word_tokenizer()

    def tokenize(batch):
        start = time.thread_time()
        while time.thread_time() < start + 0.002 * len(batch["text"]):
            lengths = [len(tokenizer.encode(text).ids) for text in batch["text"][:8]]
        truth.add("tokenize", start)
        truth.save()
        return {"length": lengths[:1] * len(batch["text"])}

    def shuffle_words(batch):
        start = time.thread_time()
        out = [" ".join(sorted(text.split() * 20, key=hash)) for text in batch["text"]]
        truth.add("shuffle_words", start)
        return {"text": out}

    datasets.disable_progress_bars()
    dataset = datasets.Dataset.from_dict({"text": texts * 4})
    view = dataset.map(tokenize, batched=True, num_proc=2, new_fingerprint="a").with_transform(shuffle_words)
    repeat(lambda: view[:16], SECONDS / 2)


def plain():
    """No library: functions under a hand-written dataset, an iterable one and a home-made Compose."""
    import torch

    torch.set_num_threads(1)
    file = io.BytesIO()
    picture(512).save(file, "JPEG")

    def shrink(image):
        return image.resize((200, 200))

    def spin(image):
        return image.rotate(20, Image.BICUBIC)

    def pad_batch(items):
        tick()
        batch = np.sort(np.stack(items).astype(np.float32))
        tick("Collation")
        return torch.from_numpy(batch)

    class Written(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, _):
            tick()
            image = Image.open(io.BytesIO(file.getvalue()))
            image.load()
            tick("Loader")
            image = shrink(image)
            tick("shrink")
            return np.asarray(image)

    class Compose:
        def __init__(self, steps):
            self.steps = steps

        def __call__(self, data):
            for step in self.steps:
                data = step(data)
            return data

    def generate(image, pipeline):
        for _ in range(4):
            tick()
            turned = spin(image)
            tick("spin")
            yield pipeline(turned)

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return generate(small, Compose(timed([("sharpen", sharpen)])))

    small = picture(200)
    loaders = [torch.utils.data.DataLoader(data, 4, collate_fn=pad_batch) for data in (Written(), Stream())]
    repeat(lambda: [list(loader) for loader in loaders], SECONDS)


if __name__ == "__main__":
    globals()[sys.argv[1]]()

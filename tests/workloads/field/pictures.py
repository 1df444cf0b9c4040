"""A dataset of labelled pictures, which are costly if the first argument is `starved`."""

import sys

import torch
from kit import decode, heavy_blur, jpegs, to_array

STARVED = sys.argv[1] == "starved"


class Photos(torch.utils.data.Dataset):
    files = jpegs(8, (640, 480) if STARVED else (64, 64))

    def __len__(self):
        return 200 if STARVED else 800

    def __getitem__(self, index):
        image = decode(self.files[index % 8])
        return torch.from_numpy(to_array(heavy_blur(image) if STARVED else image)).permute(2, 0, 1), index % 8

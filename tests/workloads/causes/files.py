"""Causes in how items are found, opened and decoded. See scenario.py."""

import asyncio
import functools
import glob
import gzip
import hashlib
import io
import json
import os
import random
import ssl
import subprocess
import tarfile
import threading
import time
import zipfile
import zlib
from pathlib import Path

import numpy as np
from kit import encoded, picture, write_video
from PIL import Image
from scenario import feed, main


def once_if(condition, function):
    """Most cures here are to do a thing once in each worker."""
    return functools.cache(function) if condition else function


def noise(size):
    return np.random.default_rng(0).integers(0, 16, size, dtype=np.uint8)


def reopened_zip(variant):
    """Near: the archive stays open, and its members are large."""
    count, size = (4, 500_000) if variant == "near" else (1000, 100)
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(count):
            archive.writestr(f"{number}.bin", noise(size).tobytes())
    open_archive = once_if(variant != "slow", zipfile.ZipFile)

    def read(index):
        archive = open_archive("a.zip")  # where: reopened-zip
        return len(archive.read(f"{index % count}.bin"))

    feed(read)


def reopened_hdf5(variant):
    """Near: the file stays open, and its chunks are compressed."""
    import h5py

    with h5py.File("a.h5", "w") as file:
        options = {"compression": 1, "chunks": (1, 100_000)} if variant == "near" else {}
        file.create_dataset("rows", data=noise((8, 100_000 if options else 100)), **options)

    def open_rows():
        return h5py.File("a.h5", rdcc_nbytes=0)["rows"]  # where: reopened-hdf5

    rows = once_if(variant != "slow", open_rows)
    feed(lambda index: rows()[index % 8][:16], 64)


def tar_lookup(variant):
    """Finding a member by name walks the list of all. Near: a short list, and large members."""
    count, size = (4, 2_000_000) if variant == "near" else (6000, 10)
    with tarfile.open("a.tar", "w") as archive:
        for number in range(count):
            member = tarfile.TarInfo(f"{number}.bin")
            member.size = size
            archive.addfile(member, io.BytesIO(bytes(size)))
    archive = tarfile.open("a.tar")
    members = {member.name: member for member in archive}

    def read(_index):
        name = f"{random.randrange(count)}.bin"
        file = archive.extractfile(members[name] if variant == "fixed" else name)  # where: tar-lookup
        return len(file.read())

    feed(read, 64 if variant == "near" else 256)


def npz_slice(variant):
    """Each look-up inflates the whole array. Near: each item is a compressed blob, all of which is used."""
    rows = noise((512, 1024))
    np.savez_compressed("a.npz", rows=rows)
    np.save("a.npy", rows)
    blob = zlib.compress(rows.tobytes(), 1)
    arrays = {"rows": np.load("a.npy", mmap_mode="r")} if variant == "fixed" else np.load("a.npz")

    def read(index):
        if variant == "near":
            return np.frombuffer(zlib.decompress(blob), np.uint8).sum(dtype=np.int64)
        return arrays["rows"][index % 512].copy()  # where: npz-slice

    feed(read)


def gzip_seek(variant):
    """Seeking inflates all that lies before. Near: the same file is read through."""
    records = noise(1_000_000).tobytes()
    Path("a.bin").write_bytes(records)
    Path("a.gz").write_bytes(gzip.compress(records, 1))
    file = open("a.bin", "rb") if variant == "fixed" else gzip.open("a.gz")

    def read(_index):
        if variant == "near":
            with gzip.open("a.gz") as whole:
                return len(whole.read())
        file.seek(100 * random.randrange(10_000))  # where: gzip-seek
        return len(file.read(100))

    feed(read)


def directory_listing(variant):
    """Near: each item opens many files, whose names it knows."""
    for number in range(2500):
        Path(f"{number}.mask").touch()

    def read(index):
        if variant == "near":
            return sum(len(Path(f"{number}.mask").read_bytes()) for number in range(300))
        stem = index % 2500
        name = f"{stem}.mask" if variant == "fixed" else glob.glob(f"{stem}.*")[0]  # where: directory-listing
        return os.path.getsize(name)

    feed(read)


def reparsed_table(variant):
    """Near: each item parses a record of its own."""
    import pandas as pd

    table = pd.DataFrame({"path": [f"{number}.png" for number in range(8000)], "label": range(8000)})
    table.to_csv("labels.csv")
    record, read_csv = json.dumps(noise(50_000).tolist()), once_if(variant == "fixed", pd.read_csv)

    def read(index):
        if variant == "near":
            return len(json.loads(record))
        labels = read_csv("labels.csv")  # where: reparsed-table
        return int(labels["label"].values[index % 8000])

    feed(read)


def tls_context(variant):
    """What a new client for each item does first. It connects to nothing. Near: OpenSSL hashes the item."""
    payload, make_context = bytes(3_000_000), once_if(variant != "slow", ssl.create_default_context)

    def read(_index):
        context = make_context()  # where: tls-context
        return hashlib.sha512(payload).digest()[0] if variant == "near" else int(context.check_hostname)

    feed(read, 1)


def process_per_item(variant):
    """Near: the worker waits on a pipe too, to one helper that stays."""
    Path("a.gz").write_bytes(gzip.compress(noise(2000).tobytes()))

    @functools.cache
    def helper():
        return subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    def read(_index):
        if variant == "near":
            return sum(helper().stdin.write(b"?") + len(helper().stdout.read(1)) for _ in range(50))
        if variant == "fixed":
            return len(gzip.decompress(Path("a.gz").read_bytes()))
        return len(subprocess.check_output(["gzip", "-dc", "a.gz"]))  # where: process-per-item

    feed(read, 24)


def process_in_trainer(variant):
    """The trainer itself waits for each program's end. Near: it only computes."""
    Path("a.gz").write_bytes(gzip.compress(noise(2000).tobytes()))

    def read(_index):
        if variant == "slow":
            subprocess.run("gzip -dc a.gz > a", shell=True, check=True)  # where: process-in-trainer
        else:
            Path("a").write_bytes(gzip.decompress(Path("a.gz").read_bytes()))
        return len(Path("a").read_bytes())

    feed(read, 12, workers=0)


def remote_in_trainer(variant):
    """fsspec's event loop waits for the server, as for S3, and the trainer for that loop."""
    from fsspec.asyn import AsyncFileSystem

    class Remote(AsyncFileSystem):
        async def _cat_file(self, path, **_):
            await asyncio.sleep(0.008)
            return b"?"

    Path("a").write_bytes(b"?")
    remote = Remote()

    def read(_index):
        if variant == "slow":
            return len(remote.cat_file("a"))  # where: remote-in-trainer
        return len(Path("a").read_bytes())

    feed(read, workers=0)


def video_seek(variant):
    """Each seek decodes from the last key frame. Near: more frames, read in order."""
    import cv2

    write_video("a.mp4", 40)

    def read(_index):
        capture, frames = cv2.VideoCapture("a.mp4"), []
        for number in range(40 if variant == "near" else 16):
            if variant == "slow":
                capture.set(cv2.CAP_PROP_POS_FRAMES, number)  # where: video-seek
            frames.append(capture.read()[1][:16, :16])
        return np.stack(frames)

    feed(read, 1)


def video_per_frame(variant):
    """One call for each frame of a clip, and each decodes from the last key frame. Near: one long clip."""
    from torchcodec.decoders import VideoDecoder

    write_video("a.mp4", 40)

    def read(_index):
        decoder, numbers = VideoDecoder("a.mp4"), range(39 if variant == "near" else 21, 0, -3)
        if variant == "slow":
            return sum(decoder[number][0, 0, 0] for number in numbers)  # where: video-per-frame
        return decoder.get_frames_at(list(numbers)).data[:, 0, 0, 0].sum()

    feed(read, 1)


def decoding(variant):
    """The cure is to decode at a reduced size. Near: small files, and a costly step."""
    file = encoded(picture((200, 150) if variant == "near" else (2000, 1500)), quality=50)

    def read(_index):
        image = Image.open(io.BytesIO(file))
        if variant == "fixed":
            image.draft("RGB", (250, 188))
        image.load()  # where: decoding
        return np.array(image.resize((600, 600) if variant == "near" else (32, 32), Image.NEAREST))[0, 0]

    feed(read, 4)


def slow_storage(variant):
    """A FIFO that answers after 40 ms stands for a remote file. Near: a sleep that is no read."""

    def serve():
        while True:
            with open("item", "wb", buffering=0) as file:
                time.sleep(0.04)
                file.write(b"item")
            time.sleep(0.001)

    if variant == "slow":
        os.mkfifo("item")
        threading.Thread(target=serve, daemon=True).start()
    else:
        Path("item").write_bytes(b"item")

    def read(_index):
        if variant == "near":
            time.sleep(0.04)
        return len(Path("item").read_bytes())  # where: slow-storage

    feed(read, 1)


if __name__ == "__main__":
    main(globals())

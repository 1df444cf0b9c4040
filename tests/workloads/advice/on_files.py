"""Checks of advice on finding, opening and decoding files."""

import functools
import glob
import gzip
import http.server
import io
import multiprocessing
import os
import pickle
import shlex
import shutil
import subprocess
import tarfile
import threading
import zipfile
import zlib
from pathlib import Path

import cv2
import h5py
import numpy as np
import pandas as pd
import psutil
import requests
import soundfile
import torch
from checking import Items, check, loader_of, or_error, require, run, same, same_items, value
from kit import encoded, picture, write_video
from PIL import Image
from torch.utils.data import DataLoader
from torchcodec.decoders import VideoDecoder


def content(index):
    return np.full(3000, index, np.int32).tobytes()


def same_members(path, open_member):
    """Requires the right bytes in forked workers, after a read by their parent.

    Whether a shared file corrupts a read is up to chance, so they must not have moved the parent's either.
    """

    def positions():
        files = psutil.Process().open_files()
        return [file.position for file in files if file.path == os.path.realpath(path)]

    read = or_error(lambda index: open_member(index).read())
    same_items(content, read, 48)
    read(0)
    before = positions()
    list(DataLoader(Items(read), 4, num_workers=2))
    require(positions() == before, "the workers share a file's position with their parent")


def write_tar():
    with tarfile.open("a.tar", "w") as archive:
        # Of two members with one name, the last counts.
        for name, index in [("0", 99), *((str(index), index) for index in range(48))]:
            member = tarfile.TarInfo(name)
            member.size = len(content(index))
            archive.addfile(member, io.BytesIO(content(index)))


@check("reopened-file", unsafe={0: "open_archive = functools.cache(zipfile.ZipFile)"})
def archives(code):
    with zipfile.ZipFile("a.zip", "w") as archive:
        for index in range(48):
            archive.writestr(str(index), content(index))
    open_zip = run(code[0])["open_archive"]
    same_members("a.zip", lambda index: open_zip("a.zip").open(str(index)))
    write_tar()
    open_tar = run(code[0].replace("zipfile.ZipFile", "tarfile.open"), tarfile=tarfile)["open_archive"]
    same_members("a.tar", lambda index: open_tar("a.tar").extractfile(str(index)))


@check(
    "tar-lookup",
    unsafe={
        0: "archive = tarfile.open('a.tar'); members = {m.name: m for m in archive}\n"
        "open_member = lambda _, name: archive.extractfile(members[name])"
    },
)
def tar_members(code):
    write_tar()
    open_member = run(code[0], tarfile=tarfile)["open_member"]
    same_members("a.tar", lambda index: open_member("a.tar", str(index)))


def write_hdf5(**options):
    with h5py.File("a.h5", "w") as file:
        for name, dtype in (("x", np.float16), ("y", np.int8)):
            file.create_dataset(name, data=(100 * np.random.rand(24, 5)).astype(dtype), **options)
            file[name].attrs["scale"] = 0.5


@check(
    "reopened-file#2",
    unsafe={0: "kept = {}; open_dataset = lambda path, name: kept.setdefault(path, h5py.File(path)[name])"},
)
def hdf5(code):
    def reopening(index):
        with h5py.File("a.h5") as file:
            return file["x"][index], file["y"][index]

    write_hdf5()
    open_dataset = run(code[0], h5py=h5py)["open_dataset"]
    same_items(reopening, lambda index: tuple(open_dataset("a.h5", name)[index] for name in "xy"))


@check("wasted-decompression#3", unsafe={0: "new.create_dataset(name, data=old[name])"})
def hdf5_chunks(code):
    def read(path, index):
        with h5py.File(path) as file:
            return file["x"][index] * file["x"].attrs.get("scale", 1)

    write_hdf5(compression=1)
    with h5py.File("a.h5") as old, h5py.File("b.h5", "w") as new:
        run(code[0], old=old, new=new, name="x")
        assert new["x"].chunks is None
    same_items(functools.partial(read, "a.h5"), functools.partial(read, "b.h5"))


@check("directory-listing", unsafe={0: "paths = glob.iglob(pattern)"})
def listing(code):
    for index in range(24):
        Path(f"{index}.{'png' if index % 2 else 'jpg'}").touch()
    paths = run(code[0], pattern="*.*")["paths"]
    same_items(
        lambda index: glob.glob(f"{index}.*")[0],
        or_error(lambda index: next(path for path in paths if path.startswith(f"{index}."))),
    )


@check(
    "reparsed-table",
    unsafe=[{0: "table[start:stop]"}, {1: "np.save(path, table)", 2: "np.load(path + '.npy')"}],
)
def tables(code):
    def doubled(rows):
        rows *= 2
        return rows

    np.savetxt("a.txt", np.random.rand(30, 2))
    table, part = np.loadtxt("a.txt"), code[0]
    same_items(
        lambda index: doubled(np.loadtxt("a.txt")[index : index + 3]),
        lambda index: doubled(value(part, table=table, start=index, stop=index + 3)),
    )
    table = pd.read_csv(io.StringIO("label,weight\n1,0.5\n2,0.25"))
    run(code[1], pd=pd, table=table, path="a")
    stored = value(code[2], pd=pd, path="a")
    require(table.equals(stored), "the table lost its columns or their types")


@check("tls-context", unsafe={0: "client = functools.cache(requests.Session)"})
def clients(code):
    class Handler(http.server.BaseHTTPRequestHandler):
        """Answers with the port that the request came from."""

        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n%05d" % self.client_address[1])

    os.environ["no_proxy"] = "127.0.0.1"
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    client, one_at_a_time = run(code[0], requests=requests)["client"], multiprocessing.Lock()

    def connection(_index):
        with one_at_a_time:
            return os.getpid(), int(client().get(f"http://127.0.0.1:{server.server_port}", timeout=60).text)

    trainers = connection(0)
    users = {
        pair for batch in loader_of(Items(connection), 0) for pair in zip(*map(torch.Tensor.tolist, batch))
    }
    require(trainers[1] not in {port for _, port in users}, "a worker used the trainer's connection")
    assert len(users) == 2, users


@check("process-per-item", unsafe={0: "__import__('zlib').decompress(data, 31)"})
def programs(code):
    packed = gzip.compress(content(1)) + gzip.compress(content(2))
    same(subprocess.check_output(["gzip", "-dc"], input=packed), value(code[0], data=packed))


@check(
    "wasted-decompression",
    unsafe={1: "array = np.load(path, mmap_mode='r')", 2: "array[index]"},
)
def npz(code):
    np.savez_compressed("a.npz", rows=np.random.rand(24, 5).astype(np.float16))
    run(code[0], path="a.npy", array=np.load("a.npz")["rows"])
    array, read = run(code[1], path="a.npy")["array"], code[2]

    def doubled(row):
        row *= 2
        return row

    same(np.load("a.npz")["rows"][0], value(read, array=array, index=0))
    same_items(
        lambda index: doubled(np.load("a.npz")["rows"][index]),
        lambda index: doubled(value(read, array=array, index=index)),
    )


@check("wasted-decompression#2", unsafe={0: "cp FILE a"})
def seeking(code):
    def read(opener, path, index):
        with opener(path, "rb") as file:
            file.seek(7 * index)
            return file.read(4)

    Path("a.gz").write_bytes(gzip.compress(np.random.bytes(200)))
    subprocess.run(shlex.split(code[0].replace("FILE", "a.gz")), check=True)
    same_items(functools.partial(read, gzip.open, "a.gz"), functools.partial(read, open, "a"))


@check(
    "local_storage",
    unsafe={"copy": "[*map(shutil.copy, sorted(glob.glob('far/*')), map('near/{}'.format, range(24)))]"},
)
def local_disk(code):
    for folder in ("far", "near"):
        os.mkdir(folder)
    for index in range(24):
        Path(f"far/{index}").write_bytes(content(index))
    run(code.or_prose("copy", "shutil.copytree('far', 'near', dirs_exist_ok=True)"), shutil=shutil)
    same_items(
        lambda index: Path(f"far/{index}").read_bytes(), lambda index: Path(f"near/{index}").read_bytes()
    )


NUMBERS = [7, 3, 3, 11]


@check(
    "video-seek",
    unsafe={
        0: "capture.set(cv2.CAP_PROP_POS_FRAMES, numbers[0]); clip = [capture.read()[1] for _ in numbers]"
    },
)
def opencv_frames(code):
    capture, numbers = cv2.VideoCapture(write_video("a.mp4", 40, 5)), [*NUMBERS, 37, 35, 38]
    before = [capture.set(cv2.CAP_PROP_POS_FRAMES, number) and capture.read()[1] for number in numbers]
    same(before, run(code[0], cv2=cv2, capture=cv2.VideoCapture("a.mp4"), numbers=numbers)["clip"])


@check("video-seek#2", unsafe={0: "decoder.get_frames_at(numbers)"})
def torchcodec_frames(code):
    decoder, seconds = VideoDecoder(write_video("a.mp4", 12, 5)), [number / 29 for number in NUMBERS]
    same(
        torch.stack([decoder[number] for number in NUMBERS]), value(code[0], decoder=decoder, numbers=NUMBERS)
    )
    before = torch.stack([decoder.get_frame_played_at(second).data for second in seconds])
    same(before, value(code[1], decoder=decoder, seconds=seconds))


JPEG = encoded(picture((64, 48)))


@check("decoding", unsafe={1: "image = Image.open(file); image.draft('RGB', (16, 12))"})
def pillow(code):
    before = Image.open(io.BytesIO(JPEG)).convert("RGB")
    run(code[0], path="a.npy", image=before)
    statement = code[1] if code[1].startswith("image =") else f"image = {code[1]}"
    after = run(statement, Image=Image, path="a.npy", file=io.BytesIO(JPEG))["image"]
    same((before.mode, np.asarray(before)), (after.mode, np.asarray(after)))


@check("decoding#2", unsafe={1: "cv2.imread('a.jpg', cv2.IMREAD_REDUCED_COLOR_2)"})
def opencv(code):
    Path("a.jpg").write_bytes(JPEG)
    run(code[0], path="a.npy", decoded=cv2.imread("a.jpg"))
    same(cv2.imread("a.jpg"), value(code[1], cv2=cv2, path="a.npy"))


def stored_decoded(code):
    mask = encoded(picture((64, 48)).quantize(8), "PNG")
    image, unpacked = Image.open(io.BytesIO(mask)), zlib.decompress(zlib.compress(content(1)))

    def facts(decoded):
        is_image = isinstance(decoded, Image.Image)
        return (decoded.mode, decoded.getpalette(), np.asarray(decoded)) if is_image else decoded

    for decoded in (image, torch.arange(6, dtype=torch.uint8), unpacked):
        with open("a", "wb") as file:
            run(code[0], decoded=decoded, file=file)
        with open("a", "rb") as file:
            same(facts(decoded), facts(value(code[1], Image=Image, file=file)))


AS_JPEG = {0: "decoded.convert('RGB').save(file, 'JPEG')", 1: "Image.open(file)"}
check("decoding#3", unsafe=[AS_JPEG, {0: "np.save(file, decoded)", 1: "np.load(file)"}])(stored_decoded)
check("decoding#6", unsafe=AS_JPEG)(stored_decoded)


@check("decoding#5", unsafe={0: "np.save(path, decoded // 2 * 2)"})
def stored_frames(code):
    capture = cv2.VideoCapture(write_video("a.mp4", 6))
    frames = np.stack([capture.read()[1] for _ in range(6)])
    run(code[0], path="a.npy", decoded=frames)
    same(frames[2:5], value(code[1], path="a.npy", start=2, count=3))


@check("decoding#4", unsafe={0: "soundfile.read(path, start=start, frames=count, dtype='float32')"})
def sound(code):
    soundfile.write("a.flac", np.random.rand(8000, 2) - 0.5, 8000)
    whole, rate = soundfile.read("a.flac")
    run(code[1], path="a.npy", decoded=whole)
    for start in (0, 5000, 7900):
        part, names = whole[start : start + 500], {"start": start, "count": 500}
        same((part, rate), value(code[0], soundfile=soundfile, path="a.flac", **names))
        same(part, value(code[2], path="a.npy", **names))


@check(
    "checkpoints",
    unsafe={
        0: "copied = {name: tensor.cpu() for name, tensor in state.items()}\n"
        "saving = ThreadPoolExecutor(1).submit(torch.save, copied, path)"
    },
)
def checkpoints(code):
    class SlowDisk(io.BytesIO):
        def write(self, chunk):
            stepped.wait()
            return super().write(chunk)

    model, stepped, file = torch.nn.Linear(2, 2), threading.Event(), SlowDisk()
    before = pickle.loads(pickle.dumps(dict(model.state_dict())))
    names = run(code[0], state=model.state_dict(), path=file)
    model.weight.data += 1
    stepped.set()
    value(code[1], **names)
    same(before, dict(torch.load(io.BytesIO(file.getvalue()))))

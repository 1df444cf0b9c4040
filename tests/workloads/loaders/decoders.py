"""DataLoaders whose cost is decoding video, audio or arrays. Usage: decoders.py FUNCTION"""

import zlib

from kit import HOME, Clock, dispatch, train_on_stream, write_video

# isort: split
import numpy as np
from parts import Net, learn
from torch.utils.data import DataLoader, Dataset


class Clips(Dataset):
    """Each subclass reads its items in `__getitem__`, so that only the decoder can name the row."""

    def __init__(self, source):
        self.source = source

    def __len__(self):
        return 100_000


def sleep_on(data, size):
    loader = DataLoader(data, size, num_workers=2)
    train_on_stream(loader, 0.005, batch_size=size, workers=2, costly="Loader")


def learn_from(data, size):
    model, clock = Net(2), Clock()
    for batch in DataLoader(data, size, num_workers=1):
        with clock:
            learn(model, batch)
        if clock.done:
            break
    clock.tell(size, workers=1, costly="Loader")


def measurements(*shape):
    return np.random.default_rng(0).integers(0, 50, shape).astype(np.float32)


def pyav():
    import av

    class Endings(Clips):
        def __getitem__(self, index):
            with av.open(self.source) as file:
                frames = [frame for number, frame in enumerate(file.decode(video=0)) if number >= 86]
            return np.stack([frame.to_ndarray(width=64, height=64, format="rgb24") for frame in frames])

    sleep_on(Endings(write_video(HOME / "a.mp4")), 2)


def pyav_threads():
    """FFmpeg decodes on threads of its own."""
    import av

    class Openings(Clips):
        def __getitem__(self, index):
            with av.open(self.source) as file:
                file.streams.video[0].thread_type = "AUTO"
                for frame in file.decode(video=0):
                    last = frame
            return last.to_ndarray()[:32, :32].copy()

    learn_from(Openings(write_video(HOME / "a.mp4", 45)), 2)


def opencv():
    import cv2

    class Frames(Clips):
        def __getitem__(self, index):
            capture = cv2.VideoCapture(self.source)
            frames = [capture.read()[1][:32, :32] for _ in range(24)]
            capture.release()
            return np.stack(frames)

    sleep_on(Frames(write_video(HOME / "a.mp4", 30)), 2)


def torchcodec():
    from torchcodec.decoders import VideoDecoder

    class Frames(Clips):
        def __getitem__(self, index):
            return VideoDecoder(self.source).get_frames_at([20, 40, 59]).data[..., :32, :32]

    sleep_on(Frames(write_video(HOME / "a.mp4", 60)), 2)


def flac():
    import soundfile

    class Utterances(Clips):
        def __getitem__(self, index):
            return soundfile.read(self.source, dtype="float32")[0][:1024]

    soundfile.write(HOME / "a.flac", measurements(16_000 * 30) / 100, 16_000)
    learn_from(Utterances(HOME / "a.flac"), 4)


def hdf5():
    import h5py

    class Slices(Clips):
        file = None

        def __getitem__(self, index):
            self.file = self.file or h5py.File(self.source, rdcc_nbytes=0)
            return self.file["slices"][index % 8][:32, :32]

    with h5py.File(HOME / "a.h5", "w") as file:
        file.create_dataset("slices", data=measurements(8, 512, 512), chunks=(1, 512, 512), compression=1)
    sleep_on(Slices(HOME / "a.h5"), 8)


def parquet():
    import pyarrow
    import pyarrow.parquet

    class Groups(Clips):
        def __getitem__(self, index):
            return (
                pyarrow.parquet.ParquetFile(self.source).read_row_group(index % 2)["a"][:64].to_numpy().copy()
            )

    table = pyarrow.table(dict(zip("abcd", measurements(4, 400_000))))
    pyarrow.parquet.write_table(table, HOME / "a.parquet", row_group_size=200_000, compression="gzip")
    sleep_on(Groups(HOME / "a.parquet"), 8)


def npz():
    class Fields(Clips):
        def __getitem__(self, index):
            with np.load(self.source) as file:
                return file["field"][:32, :32]

    np.savez_compressed(HOME / "a.npz", field=measurements(512, 512))
    learn_from(Fields(HOME / "a.npz"), 8)


def deflated():
    class Blobs(Clips):
        def __getitem__(self, index):
            return np.frombuffer(zlib.decompress(self.source), np.float32)[:1024].copy()

    sleep_on(Blobs(zlib.compress(measurements(512, 512).tobytes(), 1)), 8)


if __name__ == "__main__":
    dispatch(globals())

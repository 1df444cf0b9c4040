"""Libraries that stream shards: WebDataset, litdata and Mosaic streaming. Usage: shards.py FUNCTION"""

from kit import HOME, Clock, decode, dispatch, heavy_blur, jpegs, to_array, train, train_on_stream

# isort: split
from parts import Net, Tilt, learn
from torch.utils.data import DataLoader


def write_tars(files):
    import webdataset

    for shard in range(4):
        with webdataset.TarWriter(f"{HOME}/{shard}.tar") as tar:
            for index in range(32):
                tar.write({"__key__": f"{shard}_{index}", "jpg": files[index % len(files)], "cls": index})
    return f"{HOME}/{{0..3}}.tar"


def web_loader():
    import webdataset as wds

    data = (
        wds.WebDataset(write_tars(jpegs()), resampled=True, shardshuffle=False)
        .shuffle(20)
        .decode("pil")
        .to_tuple("jpg", "cls")
        .map_tuple(heavy_blur, None)
        .map_tuple(to_array, None)
        .batched(16)
    )
    train_on_stream(wds.WebLoader(data, batch_size=None, num_workers=2), 0.02, workers=2, costly="heavy_blur")


def web_pipeline():
    """With no DataLoader at all."""
    import webdataset as wds

    pipeline = wds.DataPipeline(
        wds.SimpleShardList(write_tars(jpegs(size=(320, 240)))),
        wds.tarfile_to_samples(),
        wds.decode("pil"),
        wds.map_dict(jpg=Tilt()),
        wds.map_dict(jpg=to_array),
        wds.to_tuple("jpg"),
        wds.batched(4),
    )
    model, clock = Net(), Clock()
    for _ in clock.epochs():
        for (images,) in pipeline:
            with clock:
                learn(model, images)
    clock.tell(workers=0, costly="Tilt")


def lit():
    import litdata
    from litdata.streaming import Cache

    class Pictures(litdata.StreamingDataset):
        def __getitem__(self, index):
            return to_array(heavy_blur(decode(super().__getitem__(index)["jpeg"])))

    cache = Cache(str(HOME / "chunks"), chunk_size=32)
    for index, data in enumerate(jpegs() * 16):
        cache[index] = {"jpeg": data}
    cache.done()
    cache.merge()
    loader = litdata.StreamingDataLoader(Pictures(str(HOME / "chunks")), batch_size=8, num_workers=2)
    train(loader, 0.01, batch_size=8, workers=2, costly="heavy_blur")


def mosaic():
    import streaming

    class Pictures(streaming.StreamingDataset):
        def __getitem__(self, index):
            return to_array(heavy_blur(decode(super().__getitem__(index)["jpeg"])))

    with streaming.MDSWriter(out=str(HOME / "mds"), columns={"jpeg": "bytes"}, size_limit=1 << 21) as writer:
        for data in jpegs() * 16:
            writer.write({"jpeg": data})
    loader = DataLoader(Pictures(local=str(HOME / "mds"), batch_size=8, shuffle=True), 8, num_workers=2)
    train(loader, 0.01, batch_size=8, workers=2, costly="heavy_blur")


if __name__ == "__main__":
    dispatch(globals())

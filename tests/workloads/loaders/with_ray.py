"""Ray Data on one machine, kept to the loopback interface."""

import os

from kit import HOME, decode, heavy_blur, jpegs, to_array, train_on_stream

FILES = jpegs()


def start_ray():
    os.environ.update(
        # Without this, Ray finds its own address by a route to a public name server, and listens there.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_DATA_DISABLE_PROGRESS_BARS="1",
    )
    import ray

    # Even with no dashboard and no usage statistics, the API server asks the clouds' metadata services
    # where it runs, unless it finds this file. Ray Data does not need that server, so it is not started.
    (HOME / "ray_bootstrap_config.yaml").write_text("{}")
    assert hasattr(ray._private.node.Node, "start_api_server")
    ray._private.node.Node.start_api_server = lambda *_, **__: None
    # Given counts keep Ray from probing for accelerators, which for a TPU also asks a metadata service.
    accelerators = set(ray._private.accelerators.get_all_accelerator_resource_names()) - {"GPU"}
    ray.init(
        address="local",
        num_cpus=2,
        num_gpus=0,
        resources=dict.fromkeys(accelerators, 0),
        include_dashboard=False,
        object_store_memory=200 << 20,
        log_to_driver=False,
        _temp_dir=str(HOME),
    )
    return ray


def augment(row):
    return {"image": to_array(heavy_blur(decode(FILES[row["id"] % len(FILES)])))}


if __name__ == "__main__":
    ray = start_ray()
    data = ray.data.range(16_000, override_num_blocks=1000).map(augment)
    train_on_stream(data.iter_batches(batch_size=16), 0.02, batch_size=16, workers=2, costly="augment")
    ray.shutdown()

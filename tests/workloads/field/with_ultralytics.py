"""Ultralytics's train(), which uses no workers on a CPU. Usage: with_ultralytics.py starved|fed

It always validates after its last epoch, which the truth leaves out.
"""

import os
import sys

from clocks import WaitClock
from kit import HOME, encoded, picture

os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", YOLO_CONFIG_DIR=str(HOME))

import ultralytics

STARVED = sys.argv[1] == "starved"


def write_dataset():
    photo = encoded(picture((3200, 2400) if STARVED else (128, 96)))
    for split, count in ("train", 64), ("val", 2):
        for kind, suffix, content in ("images", "jpg", photo), ("labels", "txt", b"0 0.5 0.5 0.4 0.4\n"):
            (HOME / kind / split).mkdir(parents=True)
            for number in range(count):
                (HOME / kind / split / f"{number}.{suffix}").write_bytes(content)
    (HOME / "data.yaml").write_text(f"path: {HOME}\ntrain: images/train\nval: images/val\nnames: [box]\n")
    return str(HOME / "data.yaml")


def stop_in_time(trainer):
    if clock.done:
        trainer.epochs = trainer.epoch + 1


# This turns off its analytics and every tracker. It would download the font, though it draws nothing here.
ultralytics.settings.update({name: False for name, value in ultralytics.settings.items() if value is True})
(ultralytics.utils.USER_CONFIG_DIR / "Arial.ttf").touch()

clock, model = WaitClock(), ultralytics.YOLO("yolov8n.yaml")
model.add_callback("on_train_epoch_start", clock.begin_epoch)
# Between epochs it writes its metrics, and its loader does nothing.
model.add_callback("on_train_epoch_start", clock.asked)
model.add_callback("on_train_batch_start", clock.arrived)
model.add_callback("on_train_batch_end", clock.asked)
model.add_callback("on_train_epoch_end", stop_in_time)
model.train(
    data=write_dataset(),
    project=str(HOME),
    device="cpu",
    imgsz=64 if STARVED else 128,
    batch=4,
    epochs=1000,
    pretrained=False,
    amp=False,
    val=False,
    save=False,
    plots=False,
    **({} if STARVED else {"cache": "ram", "mosaic": 0.0, "hsv_h": 0.0, "hsv_s": 0.0, "hsv_v": 0.0}),
)
clock.tell(workers=0)

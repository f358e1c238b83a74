"""Measures INT8 calibration: the agreement that it keeps, and the memory that it takes."""

import json
import random

from PIL import Image

from benchmarks.agreement.models import FIXED_SHAPES, FOLDER, MODELS
from benchmarks.measure import row
from tests.support.running import COMMAND

_CALIBRATION_CROPS, _TEST_CROPS = 64, 128


def agreement(bench):
    """Calibrate on crops of every second photo, and judge on crops of the others."""
    for model in (each for each in MODELS if each.name in FIXED_SHAPES):
        photos = sorted(model.settings(FOLDER)["samples"][0].iterdir())
        seen, unseen = photos[1::2], photos[::2]
        calibrate = _crops(seen, _CALIBRATION_CROPS, bench.folder / "calibrate")
        samples = _crops(unseen, _TEST_CROPS, bench.folder / "samples")
        report = json.loads(
            bench.run(_build(bench, model, calibrate, samples), watched=False).output
        )
        (kept,) = (each for each in report["attempts"] if each["outcome"] == "kept")
        print(f"{model.name}: {len(seen)} photos calibrate, and {len(unseen)} judge. In FP16:")
        print(*report["calibration"]["fp16_layers"])
        yield (
            f"| {model.name} in INT8 | {kept['agreement']:.3f} agreement | FP32 | "
            f"{kept['int8_share']:.0%} of the multiply-adds | 0.95, 80% |"
        )


def memory(bench):
    (model,) = (each for each in MODELS if each.name == "yolov8n")
    photos = sorted(model.settings(FOLDER)["samples"][0].iterdir())

    def peak(count):
        crops = _crops(photos, count, bench.folder / f"{count}-photos")
        return bench.run([*_build(bench, model, crops, crops), "--no-verify"]).mib

    many, few = bench.in_turn(lambda: peak(1000), lambda: peak(100))
    yield row("Peak memory calibrating yolov8n on 1,000 photos, against 100", "MiB", many, few, 1.2)


def _build(bench, model, calibrate, samples):
    return [
        *(*COMMAND, "build", model.fetch(FOLDER), "-o", bench.folder / "int8.plan", "--json"),
        *("--backend=onnxruntime", "--int8", "--shape", "=".join(FIXED_SHAPES[model.name])),
        *("--calibrate", calibrate, "--sample", samples),
        *(f"--set=preprocess.{key}={value}" for key, value in model.preprocess.items()),
    ]


def _crops(photos, count, folder):
    """Cut squares whose side is from half to all of the photo's shorter one."""
    folder.mkdir(exist_ok=True)
    chance = random.Random(0)
    for number in range(count):
        path = photos[number * len(photos) // count]
        with Image.open(path) as photo:
            side = int(min(photo.size) * chance.uniform(0.5, 1))
            left, top = (chance.randint(0, size - side) for size in photo.size)
            crop = photo.convert("RGB").crop((left, top, left + side, top + side))
        crop.save(folder / f"{path.stem}-{number:04}.jpg", quality=95)
    return folder

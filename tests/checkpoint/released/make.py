"""Writes one of the archives beside this file, with the release whose checkout is the argument.

usage: python make.py CHECKOUT ARCHIVE.tar.xz

An archive holds generated data, the config, a finished run, the same run stopped inside a
target's stage, and what that release predicted with each.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

CONFIG = """_BASE_: demo.yaml
MODEL:
  RESNETS: {STEM_OUT_CHANNELS: 8, RES2_OUT_CHANNELS: 8, WIDTH_PER_GROUP: 2}
  UNIDAFORMER: {NUM_QUERIES: 6, WIDTH: 16, FEEDFORWARD_WIDTH: 16, DECODER_LAYERS: 1}
INPUT: {MIN_SIZE_TRAIN: [64, 72], MIN_SIZE_TEST: 64, CROP: {SIZE: [64, 96]}}
DATASETS: {TRAIN: [day], TEST: [day]}
SOLVER: {BASE_LR: 0.01, IMS_PER_BATCH: 2, MAX_ITER: 208, CHECKPOINT_PERIOD: 206, WARMUP_ITERS: 7}
UDA:
  TARGETS: [night, fog]
  SOURCE_ITERS: 200
  PRECISION: float32
  HMC: {START_IMAGES: 2}
"""
SINCE_FORMAT_2 = """  METHODS: [self_training, gan]
  MEMORY: {SHARE: 0.2}
  ADVERSARIAL: {WIDTH: 1, LR: 0.004}
"""
DATA = """
from pathlib import Path
from PIL import Image
from tests.helpers import street, write_dataset
write_dataset(Path("day"), [street(64, 96), street(70, 90)])
for name, look in (("night", lambda v: v // 2), ("fog", lambda v: 128 + v // 2)):
    Path(name).mkdir()
    for file in Path("day/images").iterdir():
        Image.open(file).point(look).save(Path(name, file.name))
"""
COMMAND = "import sys, unida_d2.cli.main as m; sys.exit(m.main())"


def python(checkout, *words):
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    subprocess.run([sys.executable, "-c", *words], env=environment, check=True)


def write(checkout):
    python(checkout, DATA)
    has_memories = (checkout / "unida_d2/modeling/memory.py").exists()
    Path("mine.yaml").write_text(CONFIG + SINCE_FORMAT_2 * has_memories)
    python(checkout, COMMAND, "train", "--config-file", "mine.yaml", "OUTPUT_DIR", "finished")
    for pattern in ("log.txt", "events.*", "report.html", "model_source.pth", "model_target1.pth"):
        for file in Path("finished").glob(pattern):
            file.unlink()
    shutil.rmtree("finished/examples", ignore_errors=True)
    Path("stopped").mkdir()
    shutil.move("finished/model_0000205.pth", "stopped")
    shutil.copy("finished/config.yaml", "stopped")
    Path("stopped/last_checkpoint").write_text("model_0000205.pth")
    for run in ("finished", "stopped"):
        python(checkout, COMMAND, "predict", run, "day", "fog", "--output", f"predicted_{run}")
        shutil.rmtree(f"predicted_{run}/overlays")


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    checkout, archive = (Path(word).resolve() for word in sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write(checkout)
        with tarfile.open(archive, "w:xz") as tar:
            tar.add(".", filter=without_owner)

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import CATEGORIES, street, words, write_dataset
from unida_d2.cli.main import main
from unida_d2.structures import PanopticLabel


def train(settings, *flags):
    return main(["train", "--config-file", "small.yaml", *words(settings), *flags])


def test_train_net_runs_from_any_folder(data, tmp_path):
    script = Path(__file__).parents[2] / "train_net.py"
    command = [
        sys.executable,
        script,
        "--config-file",
        "configs/small.yaml",
        *words({**data, "OUTPUT_DIR": "run"}),
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    made = {path.name for path in (tmp_path / "run").iterdir()}
    assert made >= {"model_final.pth", "results.json", "metrics.json", "config.yaml", "log.txt"}


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("DATASETS.TRAIN", "nowhere", "nowhere: no such folder"),
        ("DATASETS.TRAIN", "()", "DATASETS.TRAIN is empty"),
        ("DATASETS.TRAIN", "empty", "empty: no labels"),
        ("DATASETS.TEST", "nowhere", "nowhere: no such folder"),
        ("UDA.TARGETS", "empty", "empty: no pictures"),
        ("UDA.TARGET", "x", "did you mean UDA.TARGETS?"),
        ("UDA.METHODS", "magic", "UDA.METHODS: 'magic'"),
        ("UDA.HMC.STAGES", "regoin", "UDA.HMC.STAGES: 'regoin'"),
        ("UDA.HMC.SUPERPIXEL_SIZE", 0, "UDA.HMC.SUPERPIXEL_SIZE must be"),
        ("UDA.PRECISION", "half", "UDA.PRECISION: 'half'"),
        ("UDA.SOURCE_ITERS", 4, "leaves a target without steps"),
        ("UDA.TIMM.NAME", "resnet19", "UDA.TIMM.NAME"),
        ("SOLVER.IMS_PER_BATCH", 3, "multiple of 2"),
        ("SOLVER.MAX_ITER", 0, "SOLVER.MAX_ITER must be"),
        ("MODEL.WEIGHTS", "gone.pth", "gone.pth: no such checkpoint"),
        ("MODEL.DEVICE", "tpu7", "MODEL.DEVICE"),
        ("MODEL.DEVICE", "mps", "mps has no float64"),
        ("MODEL.META_ARCHITECTURE", "RetinaNet", "MODEL.META_ARCHITECTURE"),
    ],
)
def test_a_mistake_is_one_line_before_training(
    key, value, message, data, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    assert train({**data, "OUTPUT_DIR": "run", key: value}) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "run").exists()


def test_eval_only_repeats_the_runs_scores(trained, data, tmp_path):
    assert train({**data, "MODEL.WEIGHTS": trained, "OUTPUT_DIR": tmp_path}, "--eval-only") == 0
    again, first = (
        json.loads((f / "results.json").read_text())[data["DATASETS.TEST"]]
        for f in (tmp_path, trained)
    )
    assert again["panoptic_seg"] == first["panoptic_seg"]
    assert first["panoptic_seg"]["PQ-person"] is None


@pytest.mark.parametrize(("category", "absent"), [(0, "PQ_th"), (1, "PQ_st")])
def test_stuff_only_and_things_only_sets(category, absent, data, tmp_path, capsys):
    label = PanopticLabel.of((street().ids == 3).long(), [0])
    name = write_dataset(tmp_path / "set", [label], [CATEGORIES[category]])
    assert (
        train({**data, "DATASETS.TRAIN": name, "DATASETS.TEST": name, "OUTPUT_DIR": tmp_path}) == 0
    )
    assert json.loads((tmp_path / "results.json").read_text())[name]["panoptic_seg"][absent] is None
    assert "n/a" in capsys.readouterr().out


def test_the_demo_prints_scores_saves_pictures_and_spares_other_files(tmp_path, capsys):
    (tmp_path / "mine.txt").touch()
    assert main(["demo", "--output", str(tmp_path)]) == 1
    assert main(["demo", "--output", str(tmp_path / "demo"), "SOLVER.MAX_ITER", "4"]) == 0
    assert "before adaptation" in capsys.readouterr().out
    assert (tmp_path / "demo/before_after.png").is_file()
    (tmp_path / "demo/data/own").mkdir()
    mine = [tmp_path / "demo" / name for name in ("data/own/0001.png", "run/notes.txt")]
    for path in mine:
        path.touch()
    assert main(["demo", "--output", str(tmp_path / "demo"), "SOLVER.MAX_ITER", "2"]) == 0
    (tmp_path / "demo/data/dusk_train/mine.png").touch()
    assert main(["demo", "--output", str(tmp_path / "demo"), "SOLVER.MAX_ITER", "2"]) == 1
    assert all(path.exists() for path in (*mine, tmp_path / "demo/run/model_final.pth"))


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    name = write_dataset(
        tmp_path / "set", [street()], [{**CATEGORIES[0], "name": "Straße"}, *CATEGORIES[1:]]
    )
    code = "import sys, unida_d2.cli.main as m; sys.exit(m.main())"
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-c", code, "check", name, "--output", tmp_path]
    done = subprocess.run(command, env=os.environ | ascii_only, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert r"Stra\xdfe" in done.stdout


REGISTRATIONS = """
import torch
from detectron2.data.datasets import register_coco_panoptic
from unida_d2 import register_config_keys
from unida_d2.methods import METHOD_REGISTRY, Method

register_coco_panoptic("my_streets", {}, "ROOT/images", "ROOT/panoptic", "ROOT/panoptic.json")

@register_config_keys
def add_keys(cfg):
    cfg.UDA.GAIN = 1.0

@METHOD_REGISTRY.register(name="gain")
class Gain(Method):
    runs_on_source = True

    def __init__(self, cfg, network):
        super().__init__()
        self.value = torch.nn.Parameter(torch.tensor(cfg.UDA.GAIN))

    @classmethod
    def required_streams(cls, cfg):
        return set()

    def losses(self, batch, outputs):
        return {"loss_gain": self.value.abs()}
"""


def test_a_users_registrations_reach_every_process(data, tmp_path):
    (tmp_path / "mine.py").write_text(REGISTRATIONS.replace("ROOT", data["DATASETS.TRAIN"]))
    values = {"DATASETS.TRAIN": "my_streets", "DATASETS.TEST": "my_streets", "OUTPUT_DIR": "run"}
    values |= {"UDA.METHODS": "gain", "UDA.GAIN": 3, "DATALOADER.NUM_WORKERS": 1}
    command = [sys.executable, Path(__file__).parents[2] / "train_net.py", "--num-gpus", "2"]
    command += ["--config-file", "resnet18.yaml", "--import", "mine.py", *words(values)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert 2.9 < json.loads((tmp_path / "run/metrics.json").read_text())["loss_gain"] < 3
    assert (
        main(
            [
                "predict",
                str(tmp_path / "run"),
                data["UDA.TARGETS"],
                "--output",
                str(tmp_path / "out"),
            ]
        )
        == 0
    )


def test_an_error_in_an_imported_file_names_its_line(tmp_path, capsys):
    (tmp_path / "broken.py").write_text("\n1 / 0\n")
    assert main(["check", "x", "--import", str(tmp_path / "broken.py")]) == 1
    assert "broken.py, line 2: ZeroDivisionError" in capsys.readouterr().err

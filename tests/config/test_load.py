import json
import subprocess
import sys

import pytest
from detectron2.config import get_cfg

from tests.helpers import TINY_FPN, VIT, words
from unida_d2 import add_unida_config, load_config
from unida_d2.cli.main import main
from unida_d2.config import flatten
from unida_d2.config.load import SHIPPED_CONFIGS
from unida_d2.utils.errors import UserError

CONFIGS = [p for p in sorted(SHIPPED_CONFIGS.rglob("*.yaml")) if p.name != "common.yaml"]


@pytest.mark.parametrize("path", CONFIGS, ids=lambda p: f"{p.parent.name}/{p.name}")
def test_every_shipped_config_trains_on_its_own_datasets(path, data, downloads, tmp_path, caplog):
    cfg = load_config(path)
    values = {} if cfg.DATASETS.TRAIN else dict(data)
    values |= {} if cfg.DATASETS.TEST else {"DATASETS.TEST": data["DATASETS.TEST"]}
    steps = 1 + max(1, len(cfg.UDA.TARGETS))
    if cfg.MODEL.META_ARCHITECTURE == "PanopticFPN":
        values |= TINY_FPN
    if cfg.UDA.VIT.NAME:
        values |= VIT
    if cfg.UDA.FIXED_SIZE:
        values["UDA.FIXED_SIZE"] = 64, 96
    values |= {
        "UDA.SOURCE_ITERS": 1,
        "MODEL.WEIGHTS": "",
        "SOLVER.MAX_ITER": steps,
        "OUTPUT_DIR": tmp_path,
    }
    assert main(["train", "--config-file", str(path), *words(values)]) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    assert list(results) == list(cfg.DATASETS.TEST or [data["DATASETS.TEST"]])
    assert all("PQ" in tasks["panoptic_seg"] for tasks in results.values())
    assert "does not read" not in caplog.text


@pytest.mark.parametrize("path", CONFIGS, ids=lambda p: f"{p.parent.name}/{p.name}")
def test_detectron2_loads_every_shipped_config_alike(path):
    cfg = get_cfg()
    add_unida_config(cfg)
    cfg.merge_from_file(str(path))
    assert cfg.dump() == load_config(path).dump()


def test_self_training_differs_from_hmc_in_the_hmc_keys_only():
    plain, hmc = (
        dict(flatten(load_config(f"mini_streets/{n}.yaml"))) for n in ("self_training", "hmc")
    )
    assert {key for key in hmc if hmc[key] != plain[key]} == {"UDA.HMC.STAGES", "OUTPUT_DIR"}


def test_values_as_people_type_them():
    typed = (
        "SOLVER.BASE_LR 1 UDA.HMC.FILL false SOLVER.MAX_ITER=1e3 DATASETS.TRAIN a/b OUTPUT_DIR 2026"
    )
    cfg = load_config(
        "small.yaml", [*typed.split(), "UDA.TARGETS", '("night")', "DATASETS.TEST", "2025"]
    )
    assert (cfg.SOLVER.BASE_LR, cfg.UDA.HMC.FILL, cfg.SOLVER.MAX_ITER) == (1.0, False, 1000)
    assert (cfg.DATASETS.TRAIN, cfg.UDA.TARGETS, cfg.OUTPUT_DIR) == (("a/b",), ("night",), "2026")
    assert cfg.DATASETS.TEST == ("2025",)


def test_a_file_from_a_windows_editor_can_extend_a_shipped_config(tmp_path):
    text = "\ufeff_BASE_: small.yaml\r\n# für später\r\nSOLVER:\r\n  BASE_LR: 2e-4\r\nUDA:\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode())
    cfg = load_config(tmp_path / "mine.yaml")
    assert (cfg.SOLVER.BASE_LR, cfg.MODEL.META_ARCHITECTURE) == (2e-4, "UniDAformer")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SOLVER:\n  BASE_LRR: 1", "unknown key SOLVER.BASE_LRR; did you mean SOLVER.BASE_LR"),
        ("SOLVER:\n  MAX_ITER: many", "SOLVER.MAX_ITER takes a value of type int"),
        ("SOLVER: 3", "SOLVER is a group"),
        ("SOLVER:\n\tMAX_ITER: 3", "line 2"),
        ("_BASE_: nowhere.yaml", "nowhere.yaml"),
        ("_BASE_: bad.yaml", "extends itself"),
        ("SOLVER:\n  MAX_ITER: 3\nSOLVER:\n  MAX_ITER: 4", "SOLVER.MAX_ITER is set twice"),
        ("A: &a [*a]", "recursion|values"),
        ("- a list", "KEY: VALUE"),
        ("SEED: !!python/object/apply:os.getpid []", "python/object"),
    ],
)
def test_a_bad_file_is_one_line_that_names_it(text, message, tmp_path):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(UserError, match=message) as caught:
        load_config(tmp_path / "bad.yaml")
    assert "bad.yaml" in str(caught.value)
    assert "\n" not in str(caught.value)


def test_importing_the_package_and_its_parser_loads_no_torch():
    code = "import sys, unida_d2.cli.main as m; m.build_parser(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


CLEAN = """SOLVER:
  MAX_ITER: 7
  BASE_LR: 0.5
UDA:
  TARGETS: ("a b", "1.10")
  HMC:
    FILL: False
"""


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r").encode(),
        f"---\n{CLEAN}---\n".encode(),
        CLEAN.replace("  BASE_LR", "SEED: -1\nSOLVER:\n  BASE_LR").encode(),
        CLEAN.replace('("a b", "1.10")', "[a b, 1.10]").encode(),
        CLEAN.replace('("a b", "1.10")', "(a b, 1.10,)").encode(),
        CLEAN.replace('"a b"', "\u201ca b\u201d").encode(),
        CLEAN.replace("False", "no").replace("0.5", '"5e-1"').encode(),
        CLEAN.replace("  MAX_ITER: 7", "  <<: {MAX_ITER: 7, BASE_LR: 9}").encode(),
    ],
)
def test_a_config_as_editors_save_it(saved, tmp_path):
    (tmp_path / "clean.yaml").write_text(CLEAN)
    (tmp_path / "saved.yaml").write_bytes(saved)
    assert load_config(tmp_path / "saved.yaml") == load_config(tmp_path / "clean.yaml")


@pytest.mark.parametrize("name", ["2027-01-02", "010", "1.10", "no"])
def test_a_folders_name_stays_as_typed(name, tmp_path):
    (tmp_path / "x.yaml").write_text(f"OUTPUT_DIR: {name}")
    assert name == load_config(tmp_path / "x.yaml").OUTPUT_DIR

import json

import pytest

from unida_d2.cli.labels import score_labels
from unida_d2.cli.main import main


def test_the_teachers_row_is_the_models_own_score(trained, data):
    rows = score_labels(trained, data["DATASETS.TEST"], 50, ["UDA.HMC.STAGES", "(pixel, region)"])
    (results,) = json.loads((trained / "results.json").read_text()).values()
    assert list(rows) == ["teacher", "HMC_pixel", "HMC_region"]
    assert rows["teacher"]["PQ"] == pytest.approx(results["panoptic_seg"]["PQ"], abs=3)
    assert rows["teacher"]["PQ"] > 30
    assert sum(rows["HMC_pixel"][key] for key in ("TP", "FP", "FN")) == pytest.approx(100)


def test_the_command_prints_a_table_and_needs_labels(trained, data, capsys):
    assert main(["labels", str(trained), data["DATASETS.TEST"], "--images", "1"]) == 0
    assert "HMC_superpixel" in capsys.readouterr().out
    assert main(["labels", str(trained), data["UDA.TARGETS"]]) == 1
    assert data["UDA.TARGETS"] in capsys.readouterr().err

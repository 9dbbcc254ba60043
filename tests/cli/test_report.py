import shutil
import subprocess
import sys
from html.parser import HTMLParser

from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import CATEGORIES, street, trainer_for, write_dataset, write_pictures
from unida_d2.cli.main import main
from unida_d2.evaluation.estimate import Estimate
from unida_d2.report import charts, estimates


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text.strip())


def test_a_run_ends_with_a_self_contained_report(trained):
    page = Page(trained / "report.html")
    assert {"Before", "After", "FN", "car", "Agreement", "HMC: pixel", "total_loss"} <= set(
        page.texts
    )
    pictures = [a["alt"] for tag, a in page.tags if tag == "img"]
    row = ["picture", "before", "after", "teacher", "HMC_region", "HMC_superpixel", "HMC_pixel"]
    assert pictures[0] == "the target" and pictures[1].startswith("none: ")
    assert pictures[9:] == row * 3
    assert all(a.get("src", "data:").startswith("data:") and "href" not in a for _, a in page.tags)


def test_names_stay_text_and_no_labels_are_needed(data, tmp_path):
    name = '<script>x</script>"&{{7*7}}'
    source = write_dataset(
        tmp_path / "set", [street()], [{**CATEGORIES[0], "name": name}, *CATEGORIES[1:]]
    )
    targets = [write_pictures(tmp_path / folder) for folder in ("<marquee>", "b")]
    values = {"DATASETS.TRAIN": source, "UDA.TARGETS": targets, "UDA.MEMORY.SHARE": 0.2}
    trainer_for({**values, "DATASETS.TEST": source}, tmp_path / "<blink>").train()
    trainer_for(values, tmp_path / "unlabelled").train()
    runs = [str(tmp_path / run) for run in ("<blink>", "unlabelled")]
    assert main(["report", *runs, "--output", str(tmp_path / "both.html")]) == 0
    page = Page(tmp_path / "both.html")
    assert {name, "<blink>", "unlabelled", "forgetting"} <= set(page.texts)
    assert not {"script", "marquee", "blink"} & {tag for tag, _ in page.tags}
    assert any("No labelled test set" in t for t in Page(tmp_path / "unlabelled/report.html").texts)


def test_an_unfinished_run_is_reported_without_torch(trained, tmp_path):
    run = shutil.copytree(
        trained, tmp_path / "run", ignore=lambda *_: ["model_final.pth", "results.json"]
    )
    first, *_ = (run / "metrics.json").read_text().splitlines()
    (run / "metrics.json").write_text(f"{first}\n{first[:50]}")
    code = "import sys, unida_d2.cli.main as m; sys.exit(m.main() or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "report", run], check=True)
    assert "unfinished, at step 20 of 150" in Page(run / "report.html").texts


def test_other_folders_and_files_are_left_alone(trained, tmp_path, capsys):
    (tmp_path / "mine.html").write_text("mine")
    assert main(["report", str(trained), "--output", str(tmp_path / "mine.html")]) == 1
    assert main(["report", str(tmp_path)]) == 1
    assert "not a run's folder" in capsys.readouterr().err
    assert [p.read_text() for p in tmp_path.iterdir()] == ["mine"]


def test_the_page_and_the_command_lead_with_the_estimate(trained, tmp_path, capsys):
    run = shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("*.pth"))
    before, after = Estimate(24.2, 5, "", 8, {"<b>": Estimate(9, 4)}), Estimate(31, 5, "", 8)
    unknown = Estimate(None, note="<u>no source")
    stages = [("data/night", before, after), ("<s>fog", unknown, unknown)]
    estimates.write(run, [estimates.StageEstimate(*stage) for stage in stages])
    assert main(["report", str(run)]) == 0
    answers = ["estimated PQ on night: 24 before, 31 after", "estimated PQ on <s>fog: cannot tell"]
    assert capsys.readouterr().out.splitlines()[:2] == answers
    page = Page(run / "report.html")
    texts = list(filter(None, page.texts))
    assert texts[texts.index("Adaptation report") + 1] == answers[0]
    assert {answers[1], "<b>", "9 (5 to 13)", "not found"} <= set(texts)
    assert not {"s", "u"} & {tag for tag, _ in page.tags}

    (run / estimates.FILE).write_text('{"stages": [{}]}')
    assert main(["report", str(run)]) == 1
    assert estimates.FILE in capsys.readouterr().err


@given(st.dictionaries(st.integers(0, 10**6), st.floats(-1e9, 1e9), min_size=1))
def test_a_curve_stays_inside_its_chart(curve):
    chart = charts.chart("", "", {0: curve})
    for x, y in (map(float, point.split(",")) for point in chart.lines[0].split()):
        assert 0 <= x <= charts.WIDTH and 0 <= y <= charts.HEIGHT
    assert 2 <= len(chart.ticks) <= 7


def test_a_narrow_late_curve_fills_its_chart():
    chart = charts.chart("", "", {0: {799: 0.91, 899: 0.93, 999: 0.97}})
    assert list(chart.ticks) == ["0.9", "0.92", "0.94", "0.96", "0.98"]
    points = [[int(float(n)) for n in point.split(",")] for point in chart.lines[0].split()]
    assert points == [[0, 113], [150, 81], [300, 16]]
    assert (chart.first_step, chart.last_step) == (800, 1000)

import shutil
import subprocess
import sys
from html.parser import HTMLParser

from tests.helpers import CATEGORIES, street, trainer_for, write_dataset, write_pictures
from unida_d2.cli.main import main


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
    assert "unfinished, at step 20 of 60" in Page(run / "report.html").texts


def test_other_folders_and_files_are_left_alone(trained, tmp_path, capsys):
    (tmp_path / "mine.html").write_text("mine")
    assert main(["report", str(trained), "--output", str(tmp_path / "mine.html")]) == 1
    assert main(["report", str(tmp_path)]) == 1
    assert "not a run's folder" in capsys.readouterr().err
    assert [p.read_text() for p in tmp_path.iterdir()] == ["mine"]

import re
from types import SimpleNamespace

import pytest

from tests.helpers import final_state, same_state, train_command, trainer_for
from unida_d2.engine.hooks import ProgressHook, progress
from unida_d2.engine.hooks.time_left import StageWork, TimeLeft, in_words

STAGES = {"UDA.SOURCE_ITERS": 2, "SOLVER.MAX_ITER": 4, "DATASETS.TEST": ()}


def test_the_time_left_covers_later_stages_and_follows_the_steps():
    left = TimeLeft([StageWork(range(10), 1, []), StageWork(range(10, 30), 3, [])], pace=0.5)
    assert left.seconds(0) == 0.5 * (10 + 60)
    left.record(0, 100)  # a first step is slow
    assert left.seconds(1) == 0.5 * (9 + 60)
    left.record(1, 1)
    left.record(2, 3)
    assert left.seconds(3) == 2 * (7 + 60)
    left.record(10, 100)
    left.record(11, 12)
    assert left.seconds(12) == 12 * 18
    assert left.seconds(30) == 0


@pytest.mark.parametrize(
    ("seconds", "words"), [(0.2, "0 s"), (99, "99 s"), (3590, "1 h 0 min"), (200, "3 min")]
)
def test_times_in_words(seconds, words):
    assert in_words(seconds) == words


def test_the_console_gives_the_whole_runs_time_first_and_in_each_stage(
    data, tmp_path, capsys, monkeypatch
):
    ticks = iter(range(0, 10**6, 600))  # each step takes ten minutes
    monkeypatch.setattr(progress, "time", SimpleNamespace(perf_counter=lambda: next(ticks)))
    assert train_command({**data, **STAGES, "OUTPUT_DIR": tmp_path}) == 0
    out, err = capsys.readouterr()
    assert re.search(r"Time left for the whole run: roughly \d+ \w+ for 4 steps", out)
    assert re.search(r"source: 0/2, \d+ \w+ left in all", err)
    # Two steps of adaptation are left, and each costs more than a step on the source.
    assert 20 < int(re.search(r"source: 2/2, (\d+) min left in all", err)[1]) < 40
    assert re.search(r"adapting to .*: 2/2, 0 s left in all", err)


def test_the_trial_changes_no_weight(data, tmp_path):
    silent = trainer_for({**data, **STAGES}, tmp_path / "silent")
    silent._hooks = [hook for hook in silent._hooks if not isinstance(hook, ProgressHook)]
    silent.train()
    shown = final_state({**data, **STAGES}, tmp_path / "shown")
    assert same_state(shown, silent.adaptation.state_dict())

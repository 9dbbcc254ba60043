import pytest

from tests.helpers import CAR, trainer_for
from unida_d2.checkpoint import file as checkpoint
from unida_d2.checkpoint import run_folder
from unida_d2.data.io.images import read_picture
from unida_d2.engine.hooks import collapse
from unida_d2.evaluation.label_free import assess_health
from unida_d2.inference.predictor import Predictor
from unida_d2.methods import METHOD_REGISTRY, Method
from unida_d2.utils.errors import UserError


@pytest.mark.parametrize(
    ("course", "state"),
    [
        ([(0.9, 1.6), (0.85, 1.5)], "healthy"),
        ([(0.9, 1.6), (0.6, 1.6)], "doubtful"),
        ([(0.9, 1.6), (0.4, 1.6)], "collapsed"),
        ([(0.5, 0.9), (0.9, 1.6), (1.0, 0.7)], "collapsed"),
        ([(0.1, 0), (0.0, 0)], "healthy"),  # it had hardly begun to learn
        ([(1.0, 0.3), (1.0, 0.1)], "healthy"),  # small objects on a background
    ],
)
def test_verdicts(course, state):
    names = "coverage", "variety"
    peaks = dict(zip(names, map(max, *course), strict=True))
    assert assess_health(dict(zip(names, course[-1], strict=True)), peaks).state == state


@METHOD_REGISTRY.register(name="wrecker")
class Wrecker(Method):
    """From its ninth step on, it takes every pixel for a thing without a centre."""

    def __init__(self, cfg, network):
        super().__init__()
        self.steps = 0

    def finish_step(self, network, stage):
        self.steps += 1
        network.head.dense_classifier.bias.data[CAR] += 100 * (self.steps > 8)
        network.head.thing_predictor.bias.data[0] -= 100 * (self.steps > 8)


@METHOD_REGISTRY.register(name="waiting_wrecker")
class WaitingWrecker(Wrecker):
    @property
    def waiting(self):
        return 3 < self.steps < 11


@pytest.fixture
def adapting(data, trained, monkeypatch):
    monkeypatch.setattr(collapse, "SHORTEST_STAGE", 16)
    values = {"MODEL.WEIGHTS": trained, "UDA.SOURCE_ITERS": 0, "SOLVER.MAX_ITER": 16}
    return {**data, **values, "UDA.TARGETS": data["DATASETS.TRAIN"], "UDA.MEMORY.KIND": "none"}


def test_a_collapse_stops_the_run_and_leaves_the_last_healthy_model(adapting, tmp_path):
    settings = {**adapting, "UDA.METHODS": "wrecker", "SOLVER.CHECKPOINT_PERIOD": 9}
    with pytest.raises(UserError, match="collapsed by step 10: the share of target pixels"):
        trainer_for(settings, tmp_path).train()
    assert checkpoint.read(run_folder.find(tmp_path))["iteration"] + 1 == 8
    picture = read_picture(f"{settings['DATASETS.TRAIN']}/images/0.png")
    assert len(Predictor.from_run(tmp_path).label(picture))
    assert (tmp_path / "report.html").exists()

    trainer_for({**settings, "UDA.STOP_ON_COLLAPSE": False}, tmp_path, resume=True).train()
    assert run_folder.find(tmp_path).endswith(run_folder.FINAL)


@pytest.mark.parametrize(
    ("method", "steps"), [("self_training", 16), ("wrecker", 15), ("waiting_wrecker", 16)]
)
def test_healthy_runs_and_short_ones_go_on(method, steps, adapting, tmp_path):
    trainer_for({**adapting, "UDA.METHODS": method, "SOLVER.MAX_ITER": steps}, tmp_path).train()
    assert [path.name for path in run_folder.checkpoints(tmp_path)] == [run_folder.FINAL]

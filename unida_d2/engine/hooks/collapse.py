"""Stops a run whose model collapses on its target, judged without labels."""

from typing import Any

from detectron2.engine import HookBase
from detectron2.evaluation import inference_context
from detectron2.utils import comm

from ...checkpoint.run_folder import HEALTHY, LAST
from ...data.loading.samples import TARGET
from ...evaluation.label_free import assess_health, health_metrics
from ...utils.errors import UserError
from ...utils.files import write_text

SHORTEST_STAGE = 100  # steps; a shorter stage is not checked
_CHECKS, _PICTURES = 8, 8


class CollapseHook(HookBase):
    """Checks the model when it starts to learn from a target, and at each eighth of the stage."""

    def __init__(self, stop: bool = True) -> None:
        """Without `stop` it only logs the metrics."""
        self.stop = stop
        self.peaks: dict[str, float] = {}

    def after_step(self) -> None:
        stage, healthy = self.trainer.stage, self.trainer.folder / HEALTHY
        passed = self.trainer.iter + 1 - stage.steps.start
        watched = stage.target and TARGET in stage.streams and len(stage.steps) >= SHORTEST_STAGE
        # A model that starts out wrong changes a lot on the restyled source. That is no collapse.
        waiting = self.trainer.adaptation.is_waiting(stage)
        if passed == 1 or waiting:
            self.peaks = {}
        if not watched or waiting or (self.peaks and not stage.parts_ended(passed, _CHECKS)):
            return
        now = comm.all_gather(self._measure() if comm.is_main_process() else {})[0]
        self.peaks = {name: max(value, self.peaks.get(name, 0)) for name, value in now.items()}
        for name, value in now.items():
            self.trainer.storage.put_scalar(f"health/model_{name}", value, smoothing_hint=False)
        health = assess_health(now, self.peaks)
        if self.stop and health.state == "healthy" and passed < len(stage.steps):
            self.trainer.checkpointer.save(healthy.stem)
        if self.stop and health.state == "collapsed":
            if comm.is_main_process():
                write_text(healthy.with_name(LAST), HEALTHY)
            comm.synchronize()
            raise UserError(
                f"adapting to {stage.target} collapsed by step {self.trainer.iter + 1}: "
                f"{health.reason}. The run's model is now the last healthy one, {healthy}. To go "
                "on regardless, pass --resume and UDA.STOP_ON_COLLAPSE False"
            )

    def _measure(self) -> dict[str, float]:
        """It always uses the same pictures, so that only the model changes."""
        stage, network = self.trainer.stage, self.trainer.inference_network()[1]
        samples = stage.streams[TARGET].uncropped(_PICTURES)
        with inference_context(network):
            return health_metrics(
                network.predict(x.image, x.view.size, stage.target) for x in samples
            )

    def state_dict(self) -> dict[str, Any]:
        return {"peaks": self.peaks} if self.stop and self.peaks else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.peaks = state["peaks"]

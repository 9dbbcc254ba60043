"""Saves and stops on SIGTERM or Ctrl-C."""

import logging
import signal
import threading
from typing import Any

import torch
from detectron2.engine import HookBase
from detectron2.utils import comm

from ...utils import distributed

logger = logging.getLogger(__name__)

# The exit statuses by which shells and schedulers know the two signals.
INTERRUPTED, TERMINATED = 128 + signal.SIGINT, 128 + signal.SIGTERM
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class TerminationHook(HookBase):
    """After a signal to any rank, all finish their step and save. A second Ctrl-C stops at once."""

    def __init__(self) -> None:
        self.received: set[int] = set()
        self.previous: dict[int, Any] = {}

    def before_train(self) -> None:
        if threading.current_thread() is threading.main_thread():
            handled = (n for n in _SIGNALS if signal.getsignal(n) not in (signal.SIG_IGN, None))
            self.previous = {number: signal.signal(number, self._receive) for number in handled}

    def _receive(self, number: int, frame: object) -> None:
        if number == signal.SIGINT and number in self.received:
            raise KeyboardInterrupt
        self.received.add(number)

    def after_step(self) -> None:
        flags = [number in self.received for number in _SIGNALS]
        if comm.get_world_size() > 1:
            counts = torch.tensor(flags, dtype=torch.int32, device=self.trainer.model.device)
            flags = distributed.all_reduce_sum(counts).tolist()
        step = self.trainer.iter
        if not any(flags) or step + 1 == self.trainer.max_iter:
            return
        if step + 1 != self.trainer.stage.steps.stop:  # else it has just been saved
            self.trainer.checkpointer.save(f"model_{step:07d}")
        comm.synchronize()
        logger.info("Stopped on request after step %d; continue with --resume", step + 1)
        raise KeyboardInterrupt if flags[0] else SystemExit(TERMINATED)

    def after_train(self) -> None:
        for number, handler in self.previous.items():
            signal.signal(number, handler)

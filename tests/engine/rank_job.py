"""`train_net.py`, for tests of several processes. Each rank also saves its final state."""

import os
import signal
import sys
from dataclasses import replace

import torch
from detectron2.utils import comm

from unida_d2.cli.main import main
from unida_d2.engine.trainer import Trainer
from unida_d2.methods.self_training.method import SelfTraining

run_step, predict = Trainer.run_step, SelfTraining.predict


def watched_step(self):
    if comm.get_rank() == 1 and os.getenv("KILL_AT") == str(self.iter):
        os.kill(os.getpid(), signal.SIGKILL)
    run_step(self)
    if self.iter + 1 == self.max_iter:
        torch.save(self.adaptation.state_dict(), f"{self.cfg.OUTPUT_DIR}/rank{comm.get_rank()}.pt")


def none_on_rank_1(self, *args):
    predictions = predict(self, *args)
    if comm.get_rank():
        return [replace(x, label=x.label.select(x.label.classes < 0)) for x in predictions]
    return predictions


Trainer.run_step, SelfTraining.predict = watched_step, none_on_rank_1

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

"""The hooks of `Trainer`. Each owns its state."""

from .checkpoints import CheckpointHook
from .collapse import CollapseHook
from .empty_labels import EmptyLabelsHook
from .estimate import EstimateHook
from .evaluation import StageEvalHook
from .examples import ExamplesHook
from .progress import ProgressHook
from .scheduler import StageLRScheduler
from .termination import TerminationHook

__all__ = [
    "CheckpointHook",
    "CollapseHook",
    "EmptyLabelsHook",
    "EstimateHook",
    "ExamplesHook",
    "ProgressHook",
    "StageEvalHook",
    "StageLRScheduler",
    "TerminationHook",
]

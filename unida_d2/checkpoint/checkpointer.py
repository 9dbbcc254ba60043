"""Detectron2's checkpointer, with atomic saving and strict loading."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from detectron2.checkpoint import DetectionCheckpointer

from ..modeling import Network
from . import run_folder
from .migrate import Checkpoint
from .weights import load_weights, read_weights


class Checkpointer(DetectionCheckpointer):
    """Unlike the stock one, it refuses weights that do not fit, and runs no code from a file."""

    def __init__(
        self,
        model: Network,
        save_dir: str,
        *,
        contents: Callable[[], Checkpoint],
        keep: int = 0,
        **checkpointables: Any,
    ) -> None:
        """`contents` gives what is saved besides the checkpointables, the model included.

        `keep` is the number of periodic checkpoints to keep, or 0 for all.
        """
        super().__init__(model, save_dir, **checkpointables)
        self.contents, self.keep = contents, keep
        self.untrained: list[str] | None = None  # the parts that the last `load` had no weights for

    def save(self, name: str, **kwargs: Any) -> None:
        if self.save_dir and self.save_to_disk:
            states = {key: each.state_dict() for key, each in self.checkpointables.items()}
            content = self.contents() | states | kwargs
            run_folder.add(Path(self.save_dir), f"{name}.pth", content, self.keep)

    def load(self, path: str, checkpointables: list[str] | None = None) -> Checkpoint:
        """Load a run, a checkpoint or other weights. Return what was not used, as Detectron2."""
        return self.load_contents(path, read_weights(str(path)), checkpointables) if path else {}

    def load_contents(
        self, path: str | Path, content: Checkpoint, checkpointables: list[str] | None = None
    ) -> Checkpoint:
        """Like `load`, for a file that has been read already."""
        self.untrained = load_weights(str(path), self.model, content)
        wanted = self.checkpointables if checkpointables is None else checkpointables
        used = [key for key in wanted if key in content]
        if "format_version" not in content and "trainer" in used:
            used.remove("trainer")  # the state of another kind of trainer
        for key in used:
            self.checkpointables[key].load_state_dict(content[key])
        return {key: value for key, value in content.items() if key not in ("model", *used)}

    def has_checkpoint(self) -> bool:
        return bool(self.get_checkpoint_file())

    def get_checkpoint_file(self) -> str:
        return str(next(iter(run_folder.checkpoints(Path(self.save_dir))), ""))

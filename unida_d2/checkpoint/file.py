"""Reads and writes checkpoint files."""

import os
import pickle
from pathlib import Path

import torch

from ..utils.errors import UserError, as_user_error
from ..utils.files import atomic_write
from .migrate import FORMAT_VERSION, Checkpoint, migrate

UNREADABLE = (
    OSError,
    RuntimeError,
    EOFError,
    KeyError,
    IndexError,
    ValueError,
    TypeError,
    pickle.UnpicklingError,
)


class DamagedCheckpoint(UserError):
    pass


def save(path: Path, checkpoint: Checkpoint) -> None:
    """Write a checkpoint. The file appears whole or not at all, even after a loss of power."""
    with atomic_write(path) as partial:
        with partial.open("wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # how torch passes on a full disk
                cause = error.__context__
                raise cause if isinstance(cause, OSError) else OSError(error) from None
            file.flush()
            os.fsync(file.fileno())
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(partial):
            raise UserError(
                f"{path}: it could not be read back, since it would hold a {unsafe[0]}. The state "
                "of a hook or checkpointable must be tensors and plain Python values"
            )


def read(file: str | Path) -> Checkpoint:
    """Read one of our checkpoints, in the present format. No code stored in the file is run."""
    checkpoint = read_any(file)
    if "format_version" not in checkpoint:
        raise UserError(f"{file}: not a unida_d2 checkpoint; it holds no config and no classes")
    return checkpoint


def read_any(file: str | Path) -> Checkpoint:
    """Like `read`, but also for a PyTorch file that is not ours."""
    try:
        checkpoint = dict(torch.load(file, map_location="cpu", weights_only=True))
    except UNREADABLE as error:
        raise DamagedCheckpoint(f"{file}: not a PyTorch checkpoint, or a damaged one") from error
    if checkpoint.get("format_version", 0) > FORMAT_VERSION:
        raise UserError(f"{file}: written by a newer unida_d2; upgrade to read it")
    if "format_version" in checkpoint:
        with as_user_error(file, UserError):
            migrate(checkpoint, Path(file).parent)
    return checkpoint

"""Workarounds for faults of Detectron2's 2021 release and its dependencies. None leaves a patch."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec

from .errors import UserError


def import_detectron2() -> None:
    """Make Detectron2 importable, also under a torch without `torch.jit.script` (2.16 and later).

    fvcore and Detectron2 compile a few functions with it while they are imported. Those functions
    work uncompiled, so a stand-in returns them unchanged, and is removed afterwards.
    """
    if find_spec("detectron2") is None:
        raise UserError(
            "Detectron2 is missing; install it with: conda install -c conda-forge detectron2"
        )
    jit = import_module("torch.jit")
    if hasattr(jit, "script"):
        return
    vars(jit)["script"] = lambda function: function
    try:
        import_module("detectron2.modeling")
    finally:
        del vars(jit)["script"]


@contextmanager
def quiet_iopath() -> Iterator[None]:
    """Hide the harmless traceback that iopath's telemetry logs for the first file opened."""

    def wanted(record: logging.LogRecord) -> bool:
        return "telemetry" not in record.getMessage()

    logger = logging.getLogger("iopath.common.file_io")
    logger.addFilter(wanted)
    try:
        yield
    finally:
        logger.removeFilter(wanted)


@contextmanager
def quiet_meshgrid() -> Iterator[None]:
    """Hide torch's warning about how the anchor generator calls `torch.meshgrid`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.meshgrid")
        yield


@contextmanager
def quiet_all_gather() -> Iterator[None]:
    """Hide torch's warning about the storage class in the 2021 release's `comm.all_gather`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "TypedStorage is deprecated")
        yield


def make_local_group(per_machine: int) -> None:
    """Create the process group that `comm.get_local_rank` needs, as `launch` does."""
    import torch.distributed as dist
    from detectron2.utils import comm

    if hasattr(comm, "create_local_process_group"):
        comm.create_local_process_group(per_machine)
    else:
        comm._LOCAL_PROCESS_GROUP = dist.new_subgroups(per_machine)[0]

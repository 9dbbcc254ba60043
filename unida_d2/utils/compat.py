"""Workarounds for faults of Detectron2's 2021 release and its dependencies. None leaves a patch."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec

from .errors import UserError


def import_detectron2() -> None:
    """Import Detectron2, also under a torch that has no `torch.jit.script` (2.16 and later).

    fvcore and Detectron2 compile a few functions with it while they are imported. Those functions
    work uncompiled, so a stand-in returns them unchanged, and is removed afterwards.
    """
    if find_spec("detectron2") is None:
        raise UserError(
            "Detectron2 is missing; install it with: conda install -c conda-forge detectron2"
        )
    jit = import_module("torch.jit")
    missing = not hasattr(jit, "script")
    if missing:
        vars(jit)["script"] = lambda function: function
    try:
        import_module("detectron2.modeling")
    finally:
        if missing:
            del vars(jit)["script"]


@contextmanager
def quiet_iopath() -> Iterator[None]:
    """iopath's telemetry fails on the first file opened, and logs a harmless traceback."""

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
    """The anchor generator calls `torch.meshgrid` in a way that torch warns of."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.meshgrid")
        yield


@contextmanager
def quiet_all_gather() -> Iterator[None]:
    """`comm.all_gather` of the 2021 release uses a storage class that torch warns of."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "TypedStorage is deprecated")
        yield


def make_local_group(per_machine: int) -> None:
    """What `launch` does for `comm.get_local_rank`. The 2021 release has no call for it."""
    import torch.distributed as dist
    from detectron2.utils import comm

    if hasattr(comm, "create_local_process_group"):
        comm.create_local_process_group(per_machine)
    else:
        comm._LOCAL_PROCESS_GROUP = dist.new_subgroups(per_machine)[0]

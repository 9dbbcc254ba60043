"""Ways round the faults of Detectron2's 2021 release and its dependencies. None patches them."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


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


def make_local_group(per_machine: int) -> None:
    """What `launch` does for `comm.get_local_rank`. The 2021 release has no call for it."""
    import torch.distributed as dist
    from detectron2.utils import comm

    if hasattr(comm, "create_local_process_group"):
        comm.create_local_process_group(per_machine)
    else:
        comm._LOCAL_PROCESS_GROUP = dist.new_subgroups(per_machine)[0]

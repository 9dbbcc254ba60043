"""Ways round the faults of Detectron2's 2021 release and its dependencies. None patches them."""

import logging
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

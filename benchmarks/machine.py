"""Names the hardware, for the line under each table."""

import os
import platform
import re
from pathlib import Path

import torch


def describe() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    cpu = named[1] if named else platform.processor()
    return f"{cpu}, {os.cpu_count()} cores{gpu}, torch {torch.__version__}"

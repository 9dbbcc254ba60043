"""Runs a job in every process of a distributed run: NCCL on GPUs, gloo on CPUs."""

import multiprocessing
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import ProcessExitedException, start_processes

from ..utils.allocator import reuse_freed_memory
from ..utils.compat import make_local_group, quiet_all_gather
from ..utils.errors import UserError
from .hooks.termination import INTERRUPTED, TERMINATED

Job = Callable[[], object]
# The other ranks wait while the first prepares and checks the data. A dead rank is seen at once.
_TIMEOUT = timedelta(hours=3)


@dataclass(frozen=True)
class Cluster:
    per_machine: int = 1  # processes
    machines: int = 1
    machine: int = 0
    address: str = "auto"


def run_everywhere(job: Job, cluster: Cluster, device: str) -> None:
    """Run `job` in new processes, or in this one if torchrun started it or one is enough."""
    on_gpus, size = device.startswith("cuda"), cluster.per_machine * cluster.machines
    if (
        min(cluster.per_machine, cluster.machines) < 1
        or not 0 <= cluster.machine < cluster.machines
    ):
        raise UserError("--num-gpus and --num-machines start at 1, and --machine-rank at 0")
    if int(os.getenv("WORLD_SIZE", "1")) > 1 and "LOCAL_RANK" in os.environ:
        if size > 1:
            raise UserError("torchrun has started the processes: leave out --num-gpus")
        if on_gpus:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl" if on_gpus else "gloo", timeout=_TIMEOUT)
        _in_group(job, int(os.getenv("LOCAL_WORLD_SIZE", "1")))
    elif size == 1:
        job()
    elif cluster.machines > 1 and cluster.address == "auto":
        raise UserError("--num-machines needs --dist-url tcp://HOST:PORT, the address of machine 0")
    elif on_gpus and cluster.per_machine > (count := torch.cuda.device_count()):
        raise UserError(f"--num-gpus {cluster.per_machine}: this machine has {count}")
    else:
        _start(job, cluster, on_gpus)


def _start(job: Job, cluster: Cluster, on_gpus: bool) -> None:
    """Not Detectron2's `launch`, whose 0.6 release needs CUDA and passes no signal on."""
    received: list[int] = []

    def pass_on(number: int, frame: object) -> None:
        received.append(number)
        for child in multiprocessing.active_children():
            child.terminate()

    previous = {n: signal.signal(n, pass_on) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        with tempfile.TemporaryDirectory() as folder:
            address = (
                Path(folder, "ranks").as_uri() if cluster.address == "auto" else cluster.address
            )
            threads = max(1, torch.get_num_threads() // cluster.per_machine)
            arguments = job, replace(cluster, address=address), on_gpus, threads
            start_processes(_run_rank, arguments, cluster.per_machine)
    except ProcessExitedException as error:
        if signal.SIGINT in received or error.exit_code == INTERRUPTED:
            raise KeyboardInterrupt from None
        if error.exit_code in (TERMINATED, -signal.SIGTERM):
            raise SystemExit(TERMINATED) from None
        raise UserError(f"{error}; the other processes were stopped") from error
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _run_rank(local_rank: int, job: Job, cluster: Cluster, on_gpus: bool, threads: int) -> None:
    torch.set_num_threads(threads)
    reuse_freed_memory()
    if on_gpus:
        torch.cuda.set_device(local_rank)
    rank = cluster.machine * cluster.per_machine + local_rank
    size, backend = cluster.machines * cluster.per_machine, "nccl" if on_gpus else "gloo"
    try:
        dist.init_process_group(backend, cluster.address, _TIMEOUT, world_size=size, rank=rank)
        _in_group(job, cluster.per_machine)
    except (UserError, OSError) as error:  # it would reach the parent wrapped in a traceback
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:  # torch would report success
        sys.exit(INTERRUPTED)


def _in_group(job: Job, per_machine: int) -> None:
    make_local_group(per_machine)
    with quiet_all_gather():
        job()
    dist.barrier()
    dist.destroy_process_group()

"""The commands and the exported model, as a user meets them."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial

import onnxruntime

from . import scenes
from .clock import Options, Row, Timing, timed


def _once(options: Options, *words: object) -> Timing:
    """A whole process, start-up included."""
    code = "import sys, unida_d2.cli.main as m; sys.exit(m.main())"
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", code, *map(str, words)],
        stdout=subprocess.DEVNULL,
        check=True,
        env=os.environ | {"OMP_NUM_THREADS": str(options.threads)},
    )
    return Timing([1000 * (time.perf_counter() - start)])


def commands(options: Options) -> Iterator[Row]:
    """Whole commands, start-up included, with the model of --weights"""
    new, run = partial(tempfile.mkdtemp, dir=options.folder), partial(_once, options)
    yield Row("--help", {"ours": run("--help")})
    if not options.weights:
        return
    model = options.folder / "model.onnx"
    yield Row("export to ONNX", {"ours": run("export", options.weights, "--output", model)})
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    session = onnxruntime.InferenceSession(model, settings)
    for size in options.sizes:
        data, name = scenes.dataset(options, size, 30, copies=20), scenes.title(size)
        yield Row(f"check, 20 of {name}", {"ours": run("check", data, "--output", new())})
        timing = run("predict", options.weights, data, "--output", new())
        yield Row(f"predict, 20 of {name}", {"ours": timing})
        work = partial(session.run, None, {"picture": scenes.picture(options, size)})
        yield Row(f"onnxruntime, 1 of {name}", {"ours": timed(work, options)})

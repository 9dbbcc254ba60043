"""Time each part of the package beside its peers, on the same work, threads and precision."""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import unida_d2

unida_d2.register_all()  # under the latest torch, Detectron2 cannot be imported before this

from benchmarks import machine
from benchmarks.timings import adaptation, calibration, commands, data, formats, networks
from benchmarks.timings.clock import Options, Row, Timing, set_up
from unida_d2.config import default_device

PARTS = {
    part.__name__: part
    for part in (
        networks.step,
        networks.prediction,
        calibration.calibration,
        calibration.slic,
        adaptation.adaptation,
        adaptation.memories,
        data.scoring,
        data.loading,
        data.preparing,
        data.listing,
        formats.formats,
        commands.commands,
    )
}


def cell(timing: Timing, ours: Timing) -> str:
    spread = (max(timing.milliseconds) - min(timing.milliseconds)) / 2 / timing.median
    text = f"{timing.median:.{int(timing.median < 100)}f}"
    text += f" ±{spread:.0%}" * (len(timing.milliseconds) > 1)
    text += f", {timing.megabytes:.0f} MB" if timing.megabytes else ""
    return text if timing is ours else f"{text} ({timing.median / ours.median:.2f}x)"


def table(rows: list[Row]) -> str:
    lines = []
    for row in rows:
        ours = next(iter(row.timings.values()))
        cells = {name: cell(timing, ours) for name, timing in row.timings.items()}
        lines.append({"": row.case, **cells, **row.notes})
    return tabulate(lines, "keys", tablefmt="github", disable_numparse=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: {' '.join(PARTS)}")
    parser.add_argument("--image", type=Path, help="default: a photograph that scikit-image ships")
    parser.add_argument("--truth", type=Path, help="that image's Cityscapes instanceIds.png")
    parser.add_argument("--weights", type=Path, help="a model of mini_streets/source.yaml")
    parser.add_argument("--sizes", default="512x256,1024x512,2048x1024")
    parser.add_argument("--device", default=default_device())
    parser.add_argument("--threads", type=int, default=1, help="for every side")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", type=Path, metavar="FILE")
    args = parser.parse_args()
    if unknown := set(args.parts) - PARTS.keys():
        parser.error(f"no such part: {min(unknown)}")
    sizes = [(int(w), int(h)) for w, h in (size.split("x") for size in args.sizes.split(","))]
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["UNIDA_D2_CACHE"] = folder
        given = {name: getattr(args, name) for name in ("image", "truth", "weights", "device")}
        options = Options(
            **given, sizes=sizes, threads=args.threads, repeats=args.repeats, folder=Path(folder)
        )
        set_up(options)
        for name in args.parts or PARTS:
            rows = list(PARTS[name](options))
            print(f"\n{PARTS[name].__doc__}\n\n{table(rows)}", flush=True)
            results[name] = list(map(asdict, rows))
    print(f"\nMedian milliseconds, half their range, and peak memory. {args.threads} thread(s).")
    print(machine.describe())
    if args.json:
        args.json.write_text(json.dumps({"machine": machine.describe(), **results}, indent=1))


if __name__ == "__main__":
    main()

"""`unida-d2 report`."""

from argparse import Namespace
from pathlib import Path

from ..report import estimates
from ..report.page import FILE, is_report, write_report
from ..utils.errors import UserError


def run(args: Namespace) -> None:
    folders = [run.parent if run.is_file() else run for run in args.runs]
    path = args.output or (folders[0] / FILE if len(folders) == 1 else Path(FILE))
    if path.exists() and not is_report(path):
        raise UserError(f"{path} exists and is not a report; give another --output")
    write_report(folders, path)
    for folder in folders:
        for stage in estimates.read(folder):
            print(f"{folder}: " * (len(folders) > 1) + stage.headline)
    print(f"Wrote {path}")

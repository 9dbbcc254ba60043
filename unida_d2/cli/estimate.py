"""`unida-d2 estimate`."""

import json
from argparse import Namespace
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tabulate import tabulate

from .. import register_all
from ..checkpoint import run_folder
from ..data.catalog import picture_files
from ..data.io.images import is_picture
from ..estimation.runs import estimate_run
from ..evaluation.estimate import Estimate, ranks
from ..utils.errors import UserError
from ..utils.files import write_text
from .console import log_to_console


def run(args: Namespace) -> None:
    register_all()
    with log_to_console():
        runs = list(dict.fromkeys(args.runs))
        for each in runs:  # refuse a mistyped one before the work starts
            run_folder.find(each)
        if args.json and args.json.exists() and not _holds_estimates(args.json):
            raise UserError(f"{args.json} exists and holds no estimates; give another --json")
        one = Path(args.images).expanduser()
        files = [str(one)] if is_picture(one.name) and one.is_file() else picture_files(args.images)
        estimates = {each: estimate_run(each, files) for each in runs}
    ranking = ranks(estimates)
    print(f"Estimated PQ on {args.images}, without labels:")
    print(_summary(estimates, ranking))
    if args.json:
        rows = {name: x.to_dict() | {"rank": ranking[name]} for name, x in estimates.items()}
        write_text(args.json, json.dumps(rows, indent=1))


def _holds_estimates(path: Path) -> bool:
    """An empty file counts too, such as one that `mktemp` made."""
    with suppress(OSError, ValueError, AttributeError):
        rows = json.loads(path.read_bytes() or "{}").values()
        return all({"PQ", "low", "high"} <= row.keys() for row in rows)
    return False


def _summary(estimates: Mapping[str, Estimate], ranking: Mapping[str, int | None]) -> str:
    sharing, rows, lines = Counter(ranking.values()), [], []
    for name, rank in ranking.items():
        place = f"{rank} (tie)" if sharing[rank] > 1 else str(rank)
        rows.append([place if rank else "", name, str(estimates[name]), estimates[name].pictures])
        if estimates[name].note:
            lines.append(f"{name}: {estimates[name].note}")
    lines.insert(
        0, tabulate(rows, ["rank", "run", "PQ (range)", "pictures"], disable_numparse=True)
    )
    known = {name: estimates[name].classes for name, rank in ranking.items() if rank}
    if names := dict.fromkeys(name for classes in known.values() for name in classes):
        cells = [[x, *(str(each.get(x, "not found")) for each in known.values())] for x in names]
        lines += ["", tabulate(cells, ["class", *known], disable_numparse=True)]
    return "\n".join(lines)

"""`unida-d2 labels`."""

from argparse import Namespace

from tabulate import tabulate

from ..engine.pseudo_label_scores import score_labels
from .console import log_to_console


def run(args: Namespace) -> None:
    with log_to_console():
        rows = score_labels(args.run, args.dataset, args.images, args.opts)
    print(tabulate([{"label": name, **row} for name, row in rows.items()], "keys", floatfmt=".1f"))

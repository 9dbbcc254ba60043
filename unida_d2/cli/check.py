"""`unida-d2 check`: prints the statistics and the problems of datasets."""

import logging
import re
import sys
from argparse import Namespace
from pathlib import Path

from tabulate import tabulate

from ..config import load_config
from ..data import register_builtin  # noqa: F401  (fills the catalogs)
from ..data.catalog import datasets_named
from ..data.check.survey import Survey, contact_sheet, survey
from ..data.loading.scale import size_warnings
from ..utils.errors import UserError, handle_errors
from ..utils.files import digest, write_jpeg
from .console import log_to_console

logger = logging.getLogger(__name__)
_CONFIGS = ("small.yaml", "base.yaml")


class _WarningCounter(logging.Handler):
    """Counts the warnings that the package logs within a `with` block."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.count = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.count += 1

    def __enter__(self) -> "_WarningCounter":
        logging.getLogger("unida_d2").addHandler(self)
        return self

    def __exit__(self, *exception: object) -> None:
        logging.getLogger("unida_d2").removeHandler(self)


def run(args: Namespace) -> None:
    problems: list[UserError] = []

    def report(problem: UserError) -> None:
        problems.append(problem)
        print(f"problem: {problem}", file=sys.stderr)

    with log_to_console(), _WarningCounter() as warnings:
        for given in args.datasets:
            with handle_errors(report):
                for name, dataset in datasets_named(given).items():
                    found = survey(name, dataset)
                    _show(found, args.output)
                    if found.classes and not found.problems:
                        _show_fit(name)
                    for warning in found.warnings:
                        logger.warning("%s: %s", name, warning)
                    for problem in found.problems:
                        report(problem)
    if problems:
        raise UserError(f"{len(problems)} problem{'s' * (len(problems) > 1)} found")
    if warnings.count:
        print(f"No errors, but {warnings.count} warning{'s' * (warnings.count > 1)}: see above")
    else:
        print("No problems found")


def _show(found: Survey, output: Path) -> None:
    if not found.records:
        return
    sizes = [f"{n} of {width}x{height}" for (height, width), n in found.sizes.most_common(3)]
    if len(found.sizes) > 3:
        sizes.append(f"{len(found.sizes) - 3} more sizes")
    kind = "labelled" if found.classes else "unlabelled"
    print(f"\n{found.name}: {len(found.records)} {kind} pictures ({', '.join(sizes)})")
    if found.label_format:
        print(f"Format: {found.label_format}")
    for assumption in found.assumptions:
        print(f"Assumed: {assumption}")
    if found.classes:
        print(_class_table(found))
    words = re.sub(r"\W+", "_", found.name)[-50:].strip("_")
    sheet = output / f"{words}-{digest([found.name])[:6]}.jpg"
    write_jpeg(sheet, contact_sheet(found), quality=90)
    print(f"Contact sheet: {sheet}\n")


def _show_fit(name: str) -> None:
    """Say for which of the configs for own data the things are too small or too many."""
    for config in _CONFIGS:
        for sentence in size_warnings(load_config(config), name):
            print(f"With {config}, {sentence}")


def _class_table(found: Survey) -> str:
    def share(pixels: int) -> str:
        return f"{100 * pixels / found.all_pixels:.2f}%"

    rows: list[tuple[object, ...]] = [
        (
            c.name,
            c.id,
            "thing" if c.isthing else "stuff",
            found.images[number],
            found.segments[number],
            f"{100 * found.crowds[number] / max(1, found.segments[number]):.3g}%",
            share(found.pixels[number]),
        )
        for number, c in enumerate(found.classes)
    ]
    rest = "(background)" if found.has_background else "(unlabelled)"
    rows.append((rest, "", "", "", "", "", share(found.all_pixels - found.pixels.total())))
    titles = ("class", "id", "kind", "pictures", "segments", "crowds", "pixels")
    sides = ("left", "right", "left", "right", "right", "right", "right")
    return tabulate(rows, titles, disable_numparse=True, colalign=sides)

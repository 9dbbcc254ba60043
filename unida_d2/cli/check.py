"""`unida-d2 check`."""

import re
import sys
from argparse import Namespace
from pathlib import Path

from tabulate import tabulate

from ..data import register_builtin  # noqa: F401  (fills the catalogs)
from ..data.check.survey import Survey, contact_sheet, datasets_named, survey
from ..utils.errors import UserError, handle_errors
from ..utils.files import atomic_write, digest
from .console import log_to_console


def run(args: Namespace) -> None:
    problems: list[UserError] = []

    def report(problem: UserError) -> None:
        problems.append(problem)
        print(f"problem: {problem}", file=sys.stderr)

    with log_to_console():
        for given in args.datasets:
            with handle_errors(report):
                for name, dataset in datasets_named(given).items():
                    found = survey(name, dataset)
                    _show(found, args.output)
                    for problem in found.problems:
                        report(problem)
    if problems:
        raise UserError(f"{len(problems)} problem{'s' * (len(problems) > 1)} found")
    print("No problems found")


def _show(found: Survey, output: Path) -> None:
    if not found.records:
        return
    sizes = [f"{n} of {width}x{height}" for (height, width), n in found.sizes.most_common(3)]
    if len(found.sizes) > 3:
        sizes.append(f"{len(found.sizes) - 3} more sizes")
    kind = "labelled" if found.classes else "unlabelled"
    print(f"\n{found.name}: {len(found.records)} {kind} pictures ({', '.join(sizes)})")
    if found.classes:
        print(_class_table(found))
    words = re.sub(r"\W+", "_", found.name)[-50:].strip("_")
    sheet = output / f"{words}-{digest([found.name])[:6]}.jpg"
    with atomic_write(sheet) as partial:
        contact_sheet(found).save(partial, "JPEG", quality=90)
    print(f"Contact sheet: {sheet}\n")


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
            share(found.pixels[number]),
        )
        for number, c in enumerate(found.classes)
    ]
    rows.append(("(unlabelled)", "", "", "", "", share(found.all_pixels - found.pixels.total())))
    titles = ("class", "id", "kind", "pictures", "segments", "pixels")
    sides = ("left", "right", "left", "right", "right", "right")
    return tabulate(rows, titles, disable_numparse=True, colalign=sides)

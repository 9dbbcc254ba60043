"""`--import FILE`: runs a user's registrations."""

import sys
import traceback
from collections.abc import Sequence
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from .. import register_all
from ..utils.errors import UserError


def import_files(files: Sequence[Path]) -> None:
    """Import each file once per process, after this package's own registrations.

    A file becomes a module of its own name, with its folder on `sys.path`. So it can import its
    neighbours, and a loader's worker process can find the classes that it defines.
    """
    for file in map(Path.resolve, files):
        register_all()
        spec = spec_from_file_location(file.stem, file)
        if not file.is_file() or spec is None or spec.loader is None:
            raise UserError(f"--import {file}: no such Python file")
        if imported := sys.modules.get(file.stem):
            if Path(getattr(imported, "__file__", None) or "").resolve() == file:
                continue
            raise UserError(
                f"--import {file}: another module is called {file.stem}; rename the file"
            )
        sys.path.append(str(file.parent))
        sys.modules[file.stem] = module = module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except Exception as error:
            del sys.modules[file.stem]
            frames = traceback.extract_tb(error.__traceback__)
            place = "".join([f", line {x.lineno}" for x in frames if x.filename == str(file)][-1:])
            raise UserError(f"--import {file}{place}: {type(error).__name__}: {error}") from error

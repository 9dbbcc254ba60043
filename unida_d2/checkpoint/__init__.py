"""Checkpoint files and run folders. docs/configuration.md describes the format."""

from ..utils.compat import import_detectron2

import_detectron2()  # a new process may start with this package

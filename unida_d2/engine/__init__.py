"""The trainer, its loop and its hooks."""

from ..utils.compat import import_detectron2

import_detectron2()  # a new process of a distributed run starts with this package

"""Classes, readers, catalogs, augmentation and loaders."""

from ..utils.compat import import_detectron2

import_detectron2()  # a new process may start with this package

"""Importing this module registers the built-in datasets in Detectron2's catalogs."""

from .builtin import register  # noqa: F401

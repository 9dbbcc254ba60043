"""The trainer, its loop and its hooks."""

from .. import register_all

register_all()  # a new process of a distributed run starts with this package

"""The former name of `data.register_builtin`."""

from .. import register_builtin  # noqa: F401

"""The `centers` head, which finds things without queries."""

from .head import CentersHead

__all__ = ["CentersHead"]

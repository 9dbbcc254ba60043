"""Trains on source crops in the target's look, which is chosen without labels."""

from .method import Restyle

__all__ = ["Restyle"]

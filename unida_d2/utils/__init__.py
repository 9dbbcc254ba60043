"""Errors, files and other helpers that import nothing else of this package."""

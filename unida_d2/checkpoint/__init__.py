"""Checkpoint files and run folders. docs/configuration.md describes the format."""

"""Trainer, hooks, checkpoints and prediction."""

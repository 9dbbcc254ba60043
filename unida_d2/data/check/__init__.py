"""Checks of a dataset, before training and for `unida-d2 check`."""

"""The tables of `benchmarks/accuracy.py`."""

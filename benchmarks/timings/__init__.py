"""The parts of `benchmarks/speed.py`. Each yields the rows of one table."""

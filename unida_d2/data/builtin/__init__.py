"""The public datasets, read as they are unpacked. datasets/README.md shows their trees."""

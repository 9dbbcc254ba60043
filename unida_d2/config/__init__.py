"""Config keys, their checks, and loading from YAML."""

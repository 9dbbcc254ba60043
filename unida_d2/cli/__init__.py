"""The `unida-d2` command. Torch is imported only once the arguments are known to be good."""

"""A trained model in forms that run without the rest of its run."""

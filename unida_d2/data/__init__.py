"""Classes, readers, catalogs, augmentation and loaders."""

"""From dataset records to training batches."""

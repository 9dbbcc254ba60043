"""From files, folders and video to the files that `unida-d2 predict` writes."""

"""Reading and writing pictures, video, id maps and folders."""

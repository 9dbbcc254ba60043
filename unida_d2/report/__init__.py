"""One HTML page on one or several runs, made from their folders alone and without torch."""

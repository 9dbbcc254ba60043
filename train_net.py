#!/usr/bin/env python
"""Train, adapt and score: `python train_net.py --config-file FILE [KEY VALUE ...]`."""

import sys

from unida_d2.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

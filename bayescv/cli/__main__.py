"""Lets ``python -m bayescv.cli`` stand for ``bayescv``."""

import sys

from bayescv.cli import main

if __name__ == "__main__":
    sys.exit(main())

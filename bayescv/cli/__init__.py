"""The ``bayescv`` command."""

from bayescv.cli.entry import main

__all__ = ["main"]

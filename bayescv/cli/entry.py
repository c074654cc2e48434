"""From arguments to an exit code."""

import os
import sys
from collections.abc import Sequence

from bayescv.cli.commands import COMMANDS
from bayescv.cli.console import chatter_to_stderr, say, show
from bayescv.cli.outcomes import Exit
from bayescv.cli.parser import make_parser, settings_of
from bayescv.errors import BayesCVError


def main(argv: Sequence[str] | None = None) -> int:
    """Run the ``bayescv`` command, and return its exit code."""
    arguments = make_parser().parse_args(argv)
    try:
        with chatter_to_stderr():
            text, code = COMMANDS[arguments.command](arguments, settings_of(arguments))
        if text:
            show(text)
    except BayesCVError as error:
        say(f"error: {error}")
        return Exit.BAD_INPUT
    except KeyboardInterrupt:
        say("interrupted. With --out or --checkpoint, the same command resumes where this stopped.")
        return Exit.INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.BROKEN_PIPE
    return code

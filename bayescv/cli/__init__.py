"""The ``bayescv`` command.

`commands` turns the arguments, by way of `options`, into a `study`. `parts` reads its data
(`tables`, `columns`) and cuts them up, and `running` shares out the parts that `reuse` cannot skip.
For each, `preparation` reads its `models` and lays out its `designs`, and `fitting` makes the
comparisons. `overview` sums up their `outcomes`, and `outputs` writes them to `folders`.
"""

from bayescv.cli.commands import main

__all__ = ["main"]

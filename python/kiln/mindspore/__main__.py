"""Runs a MindSpore script with CPU fusion on, and Kiln as its build server."""

import os
import sys

from kiln.mindspore import enable


def interpreter_options() -> list[str]:
    """What came before -m, such as -u. It may share its dash with them."""
    options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    *separate, joined = options[:-1] if options[-1] == __package__ else options
    joined = joined.partition("m")[0]
    return separate if joined == "-" else [*separate, joined]


if __name__ == "__main__":
    asks_for_help = sys.argv[1:2] in (["-h"], ["--help"])
    if asks_for_help or len(sys.argv) < 2:
        usage = f"Usage: python -m kiln.mindspore SCRIPT [ARGUMENT...]\n\n{__doc__}"
        print(usage, file=sys.stdout if asks_for_help else sys.stderr)
        sys.exit(0 if asks_for_help else 2)
    enable()
    os.execv(sys.executable, [sys.executable, *interpreter_options(), *sys.argv[1:]])

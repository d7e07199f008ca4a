"""Usage: python -m kiln.mindspore [--python PYTHON] SCRIPT [ARGUMENT...]

Runs a MindSpore script with CPU fusion on, and Kiln as its build server.
PYTHON is the interpreter that has MindSpore, if that is not this one.
"""

import os
import sys

from kiln.mindspore import enable


def interpreter_options() -> list[str]:
    """What came before -m, such as -u. It may share its dash with them."""
    options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    *separate, joined = options[:-1] if options[-1] == __package__ else options
    joined = joined.partition("m")[0]
    return separate if joined == "-" else [*separate, joined]


def main(arguments: list[str]) -> int:
    python, command = sys.executable, arguments
    if arguments[:1] == ["--python"]:
        python, command = "".join(arguments[1:2]), arguments[2:]
    asks_for_help = command[:1] in (["-h"], ["--help"])
    if asks_for_help or not command:
        print(__doc__, end="", file=sys.stdout if asks_for_help else sys.stderr)
        return 0 if asks_for_help else 2
    enable()
    try:
        os.execvp(python, [python, *interpreter_options(), *command])
    except OSError as error:
        print(f"kiln.mindspore: cannot run {python!r}: {error.strerror}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

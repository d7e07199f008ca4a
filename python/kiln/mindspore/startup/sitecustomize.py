"""Python runs this as it starts. A process that was to be MindSpore's build server becomes Kiln's."""

import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path

SERVERS = ("kernel_build_server_akg.py", "kernel_build_server_akg_v2.py")


def become_the_server() -> None:
    if len(sys.argv) == 3 and Path(sys.argv[0]).name in SERVERS and "KILN_BUILD_SERVER" in os.environ:
        program = os.environ.pop("KILN_BUILD_SERVER")  # So that Kiln can start the stock server.
        os.execv(program, [program, "build-server", *sys.argv[1:], sys.argv[0], sys.executable])


def run_the_file_that_this_one_hides() -> None:
    """It takes this one's place as the module, too."""
    here = Path(__file__).parent
    spec = importlib.machinery.PathFinder.find_spec(__name__, [entry for entry in sys.path if Path(entry) != here])
    if spec and spec.loader:
        sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


become_the_server()
run_the_file_that_this_one_hides()

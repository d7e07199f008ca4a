"""Options and fixtures that all the Python tests share."""

import sys
from pathlib import Path

import pytest

from kiln_ctypes import BUILD_DIR, Context
from targets import TARGET_FLAGS

sys.path.insert(0, str(BUILD_DIR / "python"))  # The package kiln, as `make python` builds it.


def pytest_addoption(parser):
    parser.addoption("--whole-corpus", action="store_true", help="run every corpus kernel, not a seeded sample")
    parser.addoption("--models", metavar="FOLDER", help="where scripts/fetch_models.py has put the real models")
    parser.addoption("--client-python", metavar="PYTHON", help="the interpreter of the client in a tests/clients file")
    parser.addoption("--seeds", metavar="FIRST:END", help="the random graphs to run, such as 0:5000")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests, and the programs that they start, away from the user's cache."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KILN_CACHE_DIR", str(folder))
        yield folder


@pytest.fixture(scope="session")
def context(private_cache):
    """A context with two threads."""
    with Context(threads=2, cache_dir=private_cache) as shared:
        yield shared


@pytest.fixture(scope="session")
def serial_context(private_cache):
    """A context with one thread. It finds in the cache what `context` has compiled."""
    with Context(threads=1, cache_dir=private_cache) as shared:
        yield shared


@pytest.fixture(scope="session")
def client_python(pytestconfig):
    """The interpreter that has a heavy client's packages."""
    given = pytestconfig.getoption("--client-python") or pytest.skip("needs --client-python; see `make test-clients`")
    return Path(given).absolute()


@pytest.fixture(params=[*TARGET_FLAGS, "cuda"])
def target(request):
    return request.param

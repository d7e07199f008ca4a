import pytest

from hetr_client import Client
from serve_support import Server


@pytest.fixture(scope="module")
def server():
    with Server(http="off") as running:
        yield running


@pytest.fixture
def client(server):
    """In the unnamed session, which is closed afterwards."""
    built = Client(server.channel()).build()
    yield built
    built.close()

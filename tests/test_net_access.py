"""Who may reach `kiln serve`: addresses, tokens and TLS."""

import http.client
import socket
import ssl
import stat
import subprocess
from pathlib import Path

import grpc
import pytest

from cli_support import in_tmp_path, refusal  # noqa: F401
from net_support import CHECK, MIB, SERVING, Code, Service, failure, noise
from serve_support import ANY_PORT, PATIENCE, Server

ANYWHERE = "0.0.0.0:0"


def make_certificate(name):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    extra = f"-addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
    subprocess.run(f"{command} {extra}".split(), check=True, capture_output=True)
    return Path(f"{name}.pem")


def test_other_machines_need_a_token_or_consent():
    for option, other in (("--grpc", "--http"), ("--http", "--grpc")):
        for address in (ANYWHERE, ":0", "[::]:0"):
            assert "--insecure" in refusal("serve", option, address, other, "off")
    with Server("--insecure", grpc=ANYWHERE, http="off") as server:
        assert server.grpc.startswith("0.0.0.0:")
    with Server(grpc=ANYWHERE, http="off", env={"KILN_TOKEN": "secret"}) as server:
        assert server.grpc.startswith("0.0.0.0:")
    with Server(grpc="localhost:0") as server:
        assert server.grpc.startswith("127.0.0.1:")


def test_addresses_that_cannot_be_used_are_named():
    for address in ("8001", "127.0.0.1:", "127.0.0.1:65536", "127.0.0.1:-1", "unix:", "unix:" + "a" * 200):
        assert address in refusal("serve", "--grpc", address, "--http", "off")
    with Server() as server:
        assert f"{server.http}: Address already in use" in refusal("serve", "--grpc", "unix:s", "--http", server.http)
    assert not Path("s").exists()
    refusal("serve", "--grpc", "off", "--http", "off", status=2)


@pytest.mark.parametrize("text", [b"s3cret", b"s3cret\n", b"\xef\xbb\xbfs3cret \r\n"])
def test_the_token_guards_all_but_health(text):
    Path("token").write_bytes(text)
    with Server("--token-file", "token", env={"KILN_TOKEN": "overridden"}) as server:
        channel = server.channel()
        missing = channel.unary_unary("/No/Such")
        assert channel.unary_unary(CHECK)(b"") == SERVING
        assert failure(channel.unary_unary(CHECK), bytes(MIB))[0] == Code.RESOURCE_EXHAUSTED
        assert failure(missing, b"")[0] == Code.UNAUTHENTICATED
        for wrong in ("Bearer s3cre", "Bearer s3crett", "Bearer S3cret", "Bearer", "s3cret", "Bearer overridden"):
            assert failure(missing, b"", metadata=[("authorization", wrong)])[0] == Code.UNAUTHENTICATED
        assert failure(missing, b"", metadata=[("authorization", "bearer s3cret")])[0] == Code.UNIMPLEMENTED
        client = http.client.HTTPConnection(server.http, timeout=PATIENCE)
        for headers, status in (({}, 401), ({"Authorization": "Bearer s3cret "}, 404)):
            client.request("GET", "/no/such", headers=headers)
            with client.getresponse() as response:
                assert response.status == status
                response.read()
        client.close()
        assert "s3cre" not in server.log


@pytest.mark.parametrize("text", [b"", b"\n", b"two words", b"one\ntwo\n", "s3cret".encode("utf-16")])
def test_a_bad_token_never_means_no_token(text):
    Path("token").write_bytes(text)
    assert "token: a token is one word" in refusal(
        "serve", "--token-file", "token", "--grpc", ANY_PORT, "--http", "off"
    )


def test_a_unix_socket_is_private_and_cleaned_up():
    with socket.socket(socket.AF_UNIX) as abandoned:
        abandoned.bind("s")
    with Server(grpc="unix:s", http="off") as server:
        assert stat.S_IMODE(Path("s").stat().st_mode) == 0o600
        assert "in use" in refusal("serve", "--grpc", "unix:s", "--http", "off")
        assert server.channel().unary_unary(CHECK)(b"") == SERVING
    assert not Path("s").exists()
    Path("s").write_text("data")
    assert "in use" in refusal("serve", "--grpc", "unix:s", "--http", "off")
    assert Path("s").read_text() == "data"


def test_tls_carries_both_protocols():
    certificate = make_certificate("server")
    with Service("--tls-cert", certificate, "--tls-key", "server.key") as service:
        assert failure(service.call, "Echo")[0] == Code.UNAVAILABLE
        service.client = service.channel(grpc.ssl_channel_credentials(certificate.read_bytes()))
        trust = ssl.create_default_context(cafile=certificate)
        client = http.client.HTTPSConnection(service.http, context=trust, timeout=PATIENCE)
        for size in (0, 100, 16384, 100_000, 20 * MIB):
            assert service.call("Short", noise(size)) == noise(size)
            client.request("POST", "/echo", noise(size))
            assert client.getresponse().read() == noise(size)
        client.close()


def test_a_bad_certificate_or_key_is_named():
    make_certificate("one")
    make_certificate("other")
    serve = ["serve", "--grpc", ANY_PORT, "--http", "off"]
    assert "'none.pem' as a PEM certificate: No such file" in refusal(*serve, "--tls-cert", "none.pem")
    assert "'one.pem' as the certificate's" in refusal(*serve, "--tls-cert", "one.pem")
    assert "'other.key' as the certificate's" in refusal(*serve, "--tls-cert", "one.pem", "--tls-key", "other.key")
    refusal(*serve, "--tls-key", "one.key", status=2)

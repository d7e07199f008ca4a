"""Futhark's own Python packages drive the server, through a wrapper script."""

import importlib.util
import json
import shlex
import tempfile
from pathlib import Path

import futhark_data
import futhark_server
import numpy as np
import pytest

from cli_support import KILN, difference_model, in_tmp_path  # noqa: F401
from futhark_support import DTYPES, stats_model
from kiln_ctypes import BUILD_DIR

OLD_CLIENT = BUILD_DIR / "clients" / "futhark-server-1.0.0" / "futhark_server" / "__init__.py"

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:futhark_data")


def old_package():
    if not OLD_CLIENT.exists():
        pytest.skip("`make test` installs futhark-server 1.0.0")
    spec = importlib.util.spec_from_file_location("old_futhark_server", OLD_CLIENT)
    package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


@pytest.fixture
def wrapper():
    script = Path("program").absolute()
    models = f"{difference_model(['n'])} {stats_model()}"
    script.write_text(f'#!/bin/sh\nexec {shlex.quote(str(KILN))} futhark-server {models} "$@"\n')
    script.chmod(0o755)
    return script


def matrices():
    return (
        np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)
        for rows, columns in [(2, 3), (70, 9), (0, 4)]
    )


@pytest.mark.parametrize("load", [old_package, lambda: futhark_server], ids=["1.0.0", "1.0.1"])
def test_one_result_at_several_sizes(wrapper, load):
    package = load()
    with package.Server(wrapper, "-L") as server:
        assert server.cmd_entry_points() == ["difference", "stats"]
        assert server.cmd_inputs("difference") == ["[]f32", "[]f32"]
        for size in (1, 1000, 0):
            a, b = np.random.default_rng(size).standard_normal((2, size), np.float32)
            server.put_value("a", a)
            server.put_value("b", b)
            server.cmd_call("difference", "d", "a", "b")
            np.testing.assert_array_equal(server.get_value("d"), a - b, strict=True)
            server.cmd_free("a", "b", "d")
        with pytest.raises(package.Failure, match="Unknown entry point: does_not_exist"):
            server.cmd_call("does_not_exist")
        assert json.loads("".join(server.cmd_report()))["events"] == []


def test_several_results_in_the_old_protocol(wrapper):
    with old_package().Server(wrapper) as server:
        assert server.cmd_outputs("stats") == ["[]f32", "i64"]
        for x in matrices():
            server.put_value("x", x)
            server.cmd_call("stats", "sums", "count", "x")
            np.testing.assert_array_equal(server.get_value("sums"), x.sum(1), strict=True)
            assert server.get_value("count") == x.size
            server.cmd_clear()


def test_several_results_in_the_new_protocol(wrapper):
    with futhark_server.Server(wrapper) as server:
        assert server.cmd_output("stats") == ["([]f32, i64)"]
        assert server.cmd_fields('"([]f32, i64)"') == ["0 []f32", "1 i64"]
        for x in matrices():
            server.put_value("x", x)
            server.cmd_call("stats", "r", "x")
            server.put_value_bytes(server.get_value_bytes("r"), ("copy", '"([]f32, i64)"'))
            sums, count = server.get_value("copy")
            np.testing.assert_array_equal(sums, x.sum(1), strict=True)
            server.cmd_project("count", "r", "1")
            server.cmd_free("r")
            assert count == server.get_value("count") == x.size
            server.cmd_clear()


def test_a_temporary_file_is_reused(wrapper):
    with futhark_server.Server(wrapper) as server, tempfile.NamedTemporaryFile() as file:
        for x in matrices():
            server.put_value("x", x)
            server.cmd_store(file.name, "x")
            file.seek(0)
            np.testing.assert_array_equal(*futhark_data.load(file), x, strict=True)
            server.cmd_free("x")


def test_every_type_in_binary_and_text(wrapper):
    with futhark_server.Server(wrapper) as server:
        for name, dtype in DTYPES.items():
            array = np.arange(6).reshape(2, 3).astype(dtype)
            server.put_value("array", array)
            np.testing.assert_array_equal(server.get_value("array"), array, strict=True)
            Path("scalar").write_text(futhark_data.dumps(array[1, 2]))
            server.cmd_restore("scalar", ("scalar", name))
            np.testing.assert_array_equal(server.get_value("scalar"), array[1, 2], strict=True)
            server.cmd_clear()

"""The real mindspore package, with Kiln as its build server. `make test-mindspore` runs these."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from kiln_ctypes import BUILD_DIR
from mindspore_client import metadata

TRAINING = Path(__file__).with_name("mindspore_training.py")
HOOK = ["-m", "kiln.mindspore"]


@pytest.fixture
def run(client_python, tmp_path):
    def run(*arguments, flags=""):
        """The JSON that the script prints last, and its stderr."""
        environment = os.environ | {"PYTHONPATH": str(BUILD_DIR / "python"), "MS_DEV_GRAPH_KERNEL_FLAGS": flags}
        command = [client_python, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1]), done.stderr

    return run


@pytest.mark.parametrize(
    ("model", "flags"),
    [("mlp", ""), ("transformer", ""), ("mlp", "--kernel_generator=AKG_V2")],
    ids=["mlp", "transformer", "akg_v2"],
)
def test_training_on_kilns_kernels_matches_fusion_off(run, model, flags, tmp_path):
    unfused, _ = run(TRAINING, model)
    fused, log = run(*HOOK, TRAINING, model, flags=flags)
    assert "declined" not in log
    assert unfused["loaded"] == []
    asked_for = sorted(tmp_path.glob("akg_kernel_meta/*.info"))
    assert len(asked_for) >= 10
    assert sorted(map(Path, fused["loaded"])) == [path.with_suffix(".so") for path in asked_for]
    assert all(metadata(path.stem, path.parent)["compiler"].startswith("kiln") for path in asked_for)
    assert fused["losses"][-2] < 0.8 * fused["losses"][0]
    np.testing.assert_allclose(fused["losses"], unfused["losses"], rtol=1e-4)


FROM_CODE = """
import json, pathlib
import mindspore as ms
import numpy as np
import kiln.mindspore

kiln.mindspore.enable()
ms.set_context(mode=ms.GRAPH_MODE)
class Net(ms.nn.Cell):
    def construct(self, x):
        return ms.ops.exp(x) * x + x
y = Net()(ms.Tensor(np.arange(4, dtype=np.float32)))
print(json.dumps([y.asnumpy().tolist(), "akg_kernel_meta" in pathlib.Path("/proc/self/maps").read_text()]))
"""


def test_enable_works_after_mindspore_is_imported(run, tmp_path):
    (tmp_path / "script.py").write_text(FROM_CODE)
    (y, loaded), _ = run("script.py")
    np.testing.assert_allclose(y, np.exp(np.arange(4)) * np.arange(4) + np.arange(4), rtol=1e-6)
    assert loaded
    assert all("kiln" in path.read_text() for path in tmp_path.glob("akg_kernel_meta/*.json"))


def test_a_declined_kernel_runs_unfused(run, tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text(FROM_CODE)
    monkeypatch.setenv("KILN_WORKER", "/bin/false")
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path / "cache"))
    (y, loaded), log = run("script.py")
    np.testing.assert_allclose(y, np.exp(np.arange(4)) * np.arange(4) + np.arange(4), rtol=1e-6)
    assert (loaded, log.count("kiln: declined")) == (False, 1)


CUSTOM = """
import json
import mindspore as ms
import numpy as np
from mindspore.ops import kernel

@kernel
def doubled(a):
    b = output_tensor(a.shape, a.dtype)
    for i in range(a.shape[0]):
        b[i] = a[i] + a[i]
    return b

ms.set_context(mode=ms.GRAPH_MODE)
class Net(ms.nn.Cell):
    def __init__(self):
        super().__init__()
        self.op = ms.ops.Custom(doubled, lambda a: a, lambda a: a, func_type="hybrid")
    def construct(self, x):
        return self.op(x)
print(json.dumps(Net()(ms.Tensor(np.arange(4, dtype=np.float32))).asnumpy().tolist()))
"""


def test_a_custom_op_goes_to_the_stock_compiler(run, tmp_path):
    (tmp_path / "script.py").write_text(CUSTOM)
    assert run(*HOOK, "script.py")[0] == [0, 2, 4, 6]

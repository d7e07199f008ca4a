"""The ONNX standard's own tests on the GPU target: a sample, or all of them with --whole-corpus."""

from gpu_support import driver
from onnx_support import assert_same
from test_onnx_nodes import CASES, FOLDER, tensors

NAMES = [name for name, reasons in CASES.items() if not reasons]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("name", NAMES if metafunc.config.getoption("--whole-corpus") else NAMES[::20])


def test_node(context, name):
    driver()
    data = FOLDER / name / "test_data_set_0"
    results = context.load(FOLDER / name / "model.onnx", "cuda")(*tensors(data, "input"))
    assert_same(results, tensors(data, "output"), rtol=1e-3, atol=1e-7)

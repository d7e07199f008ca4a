"""What the HeTr tests share."""

import numpy as np
import pytest

from kiln_ctypes import ROOT

CORPUS = ROOT.parent / "shared" / "corpus" / "hetr"
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="the recorded exchanges are absent")


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def assert_close(actual, expected, dtype="float32"):
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def assert_all_close(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        assert_close(one, other)

"""The stand-in for the driver must refuse what would fail on a GPU, or its silence would prove nothing."""

import numpy as np
import pytest

from gpu_support import DeviceMemory, cuda, launch, load_kernel, only_emulated

pytestmark = only_emulated

# Thread t starts with %t, its own word of `data` at %own, and its own word of shared memory at %cell.
KERNEL = """.version 6.3 .target sm_75 .address_size 64
.visible .entry k(.param .u64 data) {{
  .shared .align 4 .b8 cells[256];
  ld.param.u64 %data, [data]; mov.u32 %t, %tid.x; mul.wide.u32 %at, %t, 4;
  add.s64 %own, %data, %at; mov.u64 %cell, cells; add.s64 %cell, %cell, %at;
  {}
  ret;
}}"""


def run(body):
    data = DeviceMemory(1024)
    data.write(np.arange(64, dtype=np.int32))
    launch(load_kernel(KERNEL.format(body).encode(), "k")[1], (1, 1, 1), (64, 1, 1), [data.address])
    cuda("cuCtxSynchronize")
    return data.read(64, np.int32)


EXCHANGE = "st.shared.u32 [%cell], %t; {} ld.shared.u32 %v, [cells+252]; st.global.u32 [%own], %v;"


def test_a_sound_kernel_runs():
    assert (run(EXCHANGE.format("bar.sync 0;")) == 63).all()
    assert (run("shfl.sync.bfly.b32 %v, %t, 5, 31, -1; st.global.u32 [%own], %v;") == np.arange(64) ^ 5).all()


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("ld.global.v4.u32 {%a, %b, %c, %d}, [%own];", "misaligned"),
        ("ld.shared.v2.u32 {%a, %b}, [cells];", "misaligned"),
        ("st.global.u32 [%own+1020], %t;", "outside an allocation"),
        ("st.shared.u32 [%cell+4], %t;", "is outside"),
        ("cvt.u32.u64 %a, %own; cvt.u64.u32 %b, %a; ld.global.u32 %v, [%b];", "not in any allocation"),
        ("ld.global.u32 %v, [%own+256];", "read before it is written"),
        ("ld.shared.u32 %v, [%cell];", "read unwritten"),
        (EXCHANGE.format(""), "races|unwritten"),
        (EXCHANGE.format("bar.sync 0;") + "st.shared.u32 [%cell], %v;", "races"),
        ("st.global.u32 [%data], %t;", "two threads write"),
        ("ld.global.nc.u32 %v, [%own]; st.global.u32 [%own], %t;", "as a constant"),
        ("setp.lt.u32 %p, %t, 7; @%p ret; shfl.sync.bfly.b32 %v, %t, 1, 31, -1;", "only the lanes"),
        ("setp.lt.u32 %p, %t, 7; @%p bra END; bar.sync 0; END:", "only the lanes"),
        ("setp.lt.u32 %p, %t, 32; @%p bra END; bar.sync 0; END:", "same barrier"),
        ("AGAIN: ld.volatile.global.u32 %v, [%data]; bra AGAIN;", "wait for ever"),
        ("add.f32 %v, %t, %t;", "may fuse"),
        ("sin.approx.f32 %v, %t;", "unknown instruction"),
        (".shared .align 4 .b8 more[49152];", "too many"),
    ],
)
def test_a_faulty_kernel_is_refused(body, reason):
    with pytest.raises(AssertionError, match=reason):
        run(body)

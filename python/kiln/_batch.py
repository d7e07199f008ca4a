"""Batches of kernel descriptions."""

import operator
import os
from collections.abc import Iterable

from kiln import _native
from kiln._errors import BatchError, Error


def compile_parallel(
    jsons: Iterable[str | bytes],
    processes: int | None = None,
    timeout: float = 300,
    *,
    folder: str | os.PathLike[str] = "kernel_meta",
) -> list[str]:
    """Compiles AKG and TBE descriptions to the `<name>.so` and `<name>.json` that MindSpore loads.

    Args:
        jsons: The text of each description.
        processes: The most compiler processes to run. The default, and the limit, is one for each CPU.
        timeout: The seconds that the whole batch may take.
        folder: Where the files go. It is created.

    Returns:
        The kernels' names, in order.

    Raises:
        BatchError: Some kernels failed. The files of the others have been written.
    """
    texts = [x.encode() if isinstance(x, str) else x for x in jsons]
    if isinstance(jsons, str) or not all(isinstance(text, bytes) for text in texts):
        raise Error("jsons must be a list with the text of each description")
    if processes is not None and operator.index(processes) < 1:
        raise Error(f"processes must be 1 or more, got {processes}")
    outcomes = _native.compile_batch(tuple(texts), folder, processes or 0, timeout)
    failures = {i: error for i, (_, error) in enumerate(outcomes) if error}
    if failures:
        lines = [f"  {i} ({outcomes[i][0] or 'no name'}): {error}" for i, error in failures.items()]
        raise BatchError("\n".join([f"{len(failures)} of {len(texts)} kernels failed:", *lines]), failures)
    return [name for name, _ in outcomes]

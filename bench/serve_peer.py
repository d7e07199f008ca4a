"""KServe's Python server on ONNX Runtime, for serve_models.py. Takes a model, then KServe's options.

The model is served in two ways: NAME runs one request at a time on every core, and NAME-pool one on each core.
"""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import kserve
import onnxruntime
import uvicorn
from kserve.utils.numpy_codec import from_np_dtype

CORES = len(os.sched_getaffinity(0))


class Model(kserve.Model):  # type: ignore[misc]
    def __init__(self, path: Path, *, pooled: bool) -> None:
        super().__init__(path.stem + "-pool" * pooled)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1 if pooled else CORES
        self.session = onnxruntime.InferenceSession(path, options)
        self.names = [output.name for output in self.session.get_outputs()]
        self.pool = ThreadPoolExecutor(CORES) if pooled else None
        self.ready = True

    async def predict(self, request: Any, headers: Any = None, response_headers: Any = None) -> Any:
        inputs = {item.name: item.as_numpy() for item in request.inputs}
        if self.pool:
            results = await asyncio.wrap_future(self.pool.submit(self.session.run, None, inputs))
        else:
            results = self.session.run(None, inputs)
        binary = request.from_grpc or request.use_binary_outputs
        outputs = []
        for name, result in zip(self.names, results, strict=True):
            outputs.append(kserve.InferOutput(name, list(result.shape), from_np_dtype(result.dtype)))
            outputs[-1].set_data_from_numpy(result, binary_data=binary)
        return kserve.InferResponse(request.id, self.name, outputs, use_binary_outputs=binary)


def listen_on_loopback() -> None:
    """KServe has no option for this."""
    make_config, make_server = uvicorn.Config.__init__, grpc.aio.server

    def loopback_server(*arguments: Any, **options: Any) -> Any:
        server = make_server(*arguments, **options)
        add_port = server.add_insecure_port
        server.add_insecure_port = lambda address: add_port(address.replace("[::]", "127.0.0.1"))
        return server

    def loopback_config(*arguments: Any, **options: Any) -> None:
        make_config(*arguments, **options | {"host": "127.0.0.1", "access_log": False, "log_level": "warning"})

    uvicorn.Config.__init__, grpc.aio.server = loopback_config, loopback_server


if __name__ == "__main__":
    listen_on_loopback()
    kserve.ModelServer().start([Model(Path(sys.argv[1]), pooled=pooled) for pooled in (False, True)])

"""Uses the models of test_triton.py through one of tritonclient's interfaces, in the client's own environment."""

import asyncio
import queue
import sys

import numpy as np
import tritonclient.grpc
import tritonclient.grpc.aio
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

A, B = np.random.default_rng(0).normal(size=(2, 5000, 3)).astype(np.float32)


def given(api, arrays, **options):
    inputs = [api.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)) for name, x in arrays.items()]
    return [item.set_data_from_numpy(x, **options) for item, x in zip(inputs, arrays.values(), strict=True)]


def check_pair(result):
    np.testing.assert_array_equal(result.as_numpy("sum"), A + B)
    np.testing.assert_array_equal(result.as_numpy("difference"), A - B)


def refusal(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except InferenceServerException as error:
        return f"{error.status()}: {error.message()}"
    raise AssertionError("it succeeded")


def check_common(api, client, as_json):
    assert (client.is_server_live(), client.is_server_ready()) == (True, True)
    assert [client.is_model_ready(name) for name in ("pair", "broken", "none")] == [True, False, False]
    assert client.get_server_metadata(**as_json)["name"] == "kiln"
    check_pair(client.infer("pair", given(api, {"a": A, "b": B}), model_version="1"))
    only = client.infer("pair", given(api, {"b": B, "a": A}), outputs=[api.InferRequestedOutput("sum")])
    assert only.as_numpy("difference") is None

    ports = client.get_model_metadata("mirror", **as_json)["inputs"]
    arrays = {port["name"]: np.arange(5).astype(triton_to_np_dtype(port["datatype"])) for port in ports}
    result = client.infer("mirror", given(api, arrays))
    assert len(arrays) == 13
    for name, x in arrays.items():
        np.testing.assert_array_equal(result.as_numpy(f"{name}_out"), x, strict=True)

    assert "input 'b'" in refusal(client.infer, "pair", given(api, {"a": A, "b": B.astype(np.float64)}))
    assert int(client.get_inference_statistics("pair", **as_json)["model_stats"][0]["inference_count"]) >= 10_000
    client.unload_model("pair")
    assert not client.is_model_ready("pair")
    client.load_model("pair")
    check_pair(client.infer("pair", given(api, {"a": A, "b": B})))
    assert "served folder" in refusal(client.load_model, "pair", config="{}", files={"file:1/model.onnx": b"x"})


def over_http(address):
    api = tritonclient.http
    client = api.InferenceServerClient(address, concurrency=4)
    check_common(api, client, {})
    assert client.get_model_config("pair")["input"][0]["dims"] == [3]
    assert [row["state"] for row in client.get_model_repository_index()] == ["UNAVAILABLE", "READY", "READY"]
    as_text = [api.InferRequestedOutput(name, binary_data=False) for name in ("sum", "difference")]
    check_pair(client.infer("pair", given(api, {"a": A, "b": B}, binary_data=False), outputs=as_text))
    inputs = given(api, {"a": A, "b": B})
    for kind in ("gzip", "deflate"):
        check_pair(
            client.infer("pair", inputs, request_compression_algorithm=kind, response_compression_algorithm=kind)
        )
    for pending in [client.async_infer("pair", inputs) for _ in range(8)]:
        check_pair(pending.get_result())
    assert refusal(client.infer, "none", inputs) == "404: there is no model 'none'"


def over_grpc(address):
    api = tritonclient.grpc
    client = api.InferenceServerClient(address)
    check_common(api, client, {"as_json": True})
    config = client.get_model_config("pair").config
    assert (config.output[1].name, config.output[1].dims, config.input[0].data_type) == ("difference", [3], 11)
    assert [row.state for row in client.get_model_repository_index().models] == ["UNAVAILABLE", "READY", "READY"]
    inputs = given(api, {"a": A, "b": B})
    for kind in ("gzip", "deflate"):
        check_pair(client.infer("pair", inputs, compression_algorithm=kind, client_timeout=100))
    assert refusal(client.infer, "none", inputs) == "StatusCode.NOT_FOUND: there is no model 'none'"

    async def at_once():
        async with api.aio.InferenceServerClient(address) as concurrent:
            return await asyncio.gather(*(concurrent.infer("pair", inputs) for _ in range(8)))

    for result in asyncio.run(at_once()):
        check_pair(result)


def over_a_stream(address):
    api, answers = tritonclient.grpc, queue.Queue()
    with api.InferenceServerClient(address) as client:
        client.start_stream(lambda result, error: answers.put((result, error)))
        for i in range(20):
            client.async_stream_infer("none" if i == 7 else "pair", given(api, {"a": A, "b": B}), request_id=str(i))
        for i in range(20):
            result, error = answers.get(timeout=100)
            if i == 7:
                assert error.message() == "there is no model 'none'"
                continue
            assert result.get_response().id == str(i)
            assert result.get_response().parameters["triton_final_response"].bool_param
            check_pair(result)
        client.stop_stream()
    assert answers.empty()


def generating(address):
    """Prints the tokens."""
    api, answers, tokens = tritonclient.grpc, queue.Queue(), []
    with api.InferenceServerClient(address) as client:
        assert client.get_model_config("llama").config.model_transaction_policy.decoupled
        client.start_stream(lambda result, error: answers.put(result or error))
        options = {"max_tokens": 12, "temperature": 0.8, "seed": 3, "stop_ids": ""}
        inputs = given(api, {"input_ids": np.array([1, 2, 3])})
        client.async_stream_infer("llama", inputs, parameters=options, enable_empty_final_response=True)
        said = None
        while not said or not said["triton_final_response"].bool_param:
            result = answers.get(timeout=100)
            tokens += result.as_numpy("output_ids").tolist()
            said = result.get_response().parameters
        assert said["finish_reason"].string_param == "length"
    print(tokens)


if __name__ == "__main__":
    {"http": over_http, "grpc": over_grpc, "stream": over_a_stream, "generate": generating}[sys.argv[1]](sys.argv[2])

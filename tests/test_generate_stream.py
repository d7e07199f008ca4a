"""Generation over ModelStreamInfer."""

import struct
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import kiln
from inference_support import SERVICE, ModelServer, fields, grpc_outputs, grpc_request, save_scale, varint
from net_support import field
from onnx_decoder import WORDS, Gpt2, Llama, Oracle, prompts_of
from serve_support import PATIENCE, wait_until


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    Llama().save(folder / "llama", eos_token_id=[])
    Gpt2().save(folder / "gpt2" / "1", eos_token_id=[])
    Gpt2().save(folder / "plain")
    save_scale(folder / "encoder" / "model.onnx", 2)
    (folder / "encoder" / "generation_config.json").write_text("{}")
    return folder


@pytest.fixture(scope="module")
def server(models):
    with ModelServer(models, "--model-control") as running:
        yield running


def parameter(name, value):
    if isinstance(value, str):
        encoded = field(3, value.encode())
    else:
        encoded = b"\x21" + struct.pack("d", value) if isinstance(value, float) else b"\x10" + varint(value)
    return field(4, field(1, name.encode()) + field(2, encoded))


def request(name, prompt, model="llama", **parameters):
    extra = field(3, str(name).encode()) + b"".join(parameter(*item) for item in parameters.items())
    return grpc_request(model, {"input_ids": np.array(prompt, np.int64)}, extra)


def open_stream(server, requests, **options):
    return server.client.stream_stream(SERVICE + "ModelStreamInfer")(iter(requests), timeout=PATIENCE, **options)


def collect(responses):
    """The tokens of each request, and how each ended, in the order of their ends."""
    tokens, ends = defaultdict(list), {}
    for whole in map(fields, responses):
        response = fields(whole[2][0])
        name = response[3][0].decode()
        said = {entry[1][0]: fields(entry[2][0]) for entry in map(fields, response[4])}
        assert name not in ends
        if not whole[1]:
            tokens[name] += grpc_outputs(whole[2][0])["output_ids"].tolist()
        if said[b"triton_final_response"][1] == [1]:
            ends[name] = (whole[1] or said[b"finish_reason"][3])[0].decode()
    return tokens, ends


def test_many_streams_and_requests_share_the_batch(server, models):
    """There are more requests than slots."""
    prompts, oracles = prompts_of(*range(1, 41)), {"llama": Oracle(models / "llama"), "gpt2": Oracle(models / "gpt2/1")}

    def converse(model):
        requests = (request(i, [p] if i % 2 else p, model, max_tokens=60 - i) for i, p in enumerate(prompts))
        return collect(open_stream(server, requests))

    names = ["llama", "llama", "llama", "gpt2"]
    with ThreadPoolExecutor(4) as pool:
        for model, (tokens, ends) in zip(names, pool.map(converse, names), strict=True):
            assert ends == {str(i): "length" for i in range(len(prompts))}
            for i, prompt in enumerate(prompts):
                assert len(tokens[str(i)]) == 60 - i
                oracles[model].check(prompt, tokens[str(i)])


def test_parameters_mean_what_they_do_in_python(server, models):
    sampling = {"max_tokens": 20, "top_k": 40, "top_p": 0.9, "seed": 5}
    greedy = Oracle(models / "llama").greedy([3], 128)
    requests = [request("a", [3], **sampling), request("b", [3], temperature=2, **sampling), request("c", [3])]
    requests += [request("d", [3], stop_ids=greedy[0]), request("e", [3], stop_ids=f"{greedy[1]}, {greedy[0]}")]
    tokens, ends = collect(open_stream(server, requests))
    assert tokens["a"] == kiln.generate(models / "llama", [3], **sampling)
    assert tokens["b"] == kiln.generate(models / "llama", [3], temperature=2, **sampling)
    assert (tokens["c"], tokens["d"], tokens["e"]) == (greedy, greedy[:1], greedy[:1])
    assert (ends["c"], ends["d"]) == ("length", "stop")


def test_a_bad_request_fails_alone(server):
    bad = {
        "outside the vocabulary": ([WORDS], {}),
        "the prompt is empty": ([], {}),
        "must be one prompt": ([[1], [2]], {}),
        "no parameter 'max_new_tokens'": ([1], {"max_new_tokens": 3}),
        "'max_tokens' must be 1 or more": ([1], {"max_tokens": 0}),
        "'top_k' must be an integer": ([1], {"top_k": 1.5}),
        "'temperature' must be a number": ([1], {"temperature": "hot"}),
        "top_p must be from 0 to 1": ([1], {"top_p": 1.5}),
        "'stop_ids' must be token ids": ([1], {"stop_ids": "</s>"}),
    }
    requests = [request("good", [1]), *(request(name, prompt, **options) for name, (prompt, options) in bad.items())]
    tokens, ends = collect(open_stream(server, requests))
    assert (len(tokens["good"]), ends.pop("good")) == (128, "length")
    assert [name for name, message in ends.items() if name in message] == list(bad)


def failures(server):
    return server.json("/v2/models/llama/stats")["model_stats"][0]["inference_stats"]["fail"]["count"]


def test_a_long_request_lets_others_pass_and_ends_with_its_stream(server):
    before = failures(server)
    stream = open_stream(server, [request("long", [1], max_tokens=10**5), request("short", [2], max_tokens=1)])
    assert any(b"short" in response for response in stream)
    server.json("/v2/repository/models/llama/load", {})
    stream.cancel()
    wait_until(lambda: failures(server) == before + 1)

    requests = [request("long", [1], max_tokens=10**5), request("bad", [-1])]
    with pytest.raises(grpc.RpcError, match="outside the vocabulary"):
        list(open_stream(server, requests, metadata=[("triton_grpc_error", "true")]))
    wait_until(lambda: failures(server) == before + 3)


def test_how_a_decoder_is_described(server):
    config = server.json("/v2/models/llama/config")
    assert config["model_transaction_policy"] == {"decoupled": True}
    assert [port["name"] for port in config["input"] + config["output"]] == ["input_ids", "output_ids"]
    with pytest.raises(grpc.RpcError, match="takes only ModelStreamInfer"):
        server.infer("llama", input_ids=np.array([1]))
    assert server.json("/v2/models/plain")["outputs"][0]["name"] == "logits"
    assert server.infer("encoder", x=np.ones((1, 4), np.float32))["y"].tolist() == [[2] * 4]


def test_requests_wait_for_memory_or_are_refused_it(models):
    """Their caches together would take more than all of it."""
    with ModelServer(models / "llama", "--memory", "8") as small:
        requests = [request(i, [i], max_tokens=300) for i in range(32)]
        requests.insert(1, request("huge", [1], max_tokens=10**6))
        tokens, ends = collect(open_stream(small, requests))
    assert "more than the server's memory" in ends.pop("huge")
    assert [len(tokens[name]) for name in ends] == [300] * 32

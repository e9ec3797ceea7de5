"""The learner as its parent sees it: a process with a port."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pytest
from support import DPPO, branching_batch, random_tokens, rollout, train_body
from transformers import AutoModelForCausalLM, AutoTokenizer

from tmax_learner.server import serve

TOKEN = "test-token"
HEADERS = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
COMPLETIONS = "/v1/completions"


@contextmanager
def spawn(folder, *options):
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    environment = os.environ | {"PYTHONPATH": path, "TMAX_LEARNER_TOKEN": TOKEN, "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "tmax_learner", "--model", folder, "--precision", "float32", *options]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def ready(process):
    return json.loads(process.stdout.readline() or pytest.fail(process.stderr.read()))["port"]


def send(port, path, body, headers=HEADERS):
    connection = HTTPConnection("127.0.0.1", port, timeout=120)
    connection.request("POST", path, body if isinstance(body, str) else json.dumps(body), headers)
    return closing(connection)


def post(port, path, body, status=200, headers=HEADERS):
    with send(port, path, body, headers) as connection:
        response = connection.getresponse()
        reply = json.load(response)
    assert response.status == status, reply
    return reply


@pytest.fixture(scope="module")
def port(folder_of, tmp_path_factory):
    snapshot = tmp_path_factory.mktemp("snapshot")  # Links only, like a folder of the Hugging Face cache.
    for file in folder_of().iterdir():
        (snapshot / file.name).symlink_to(file)
    with spawn(snapshot) as process:
        yield ready(process)


def test_concurrent_rollouts_train_on_policy(port):
    def sample(seed):
        prompt = random_tokens(10 + seed % 8, seed % 8)
        body = {"model": "any", "prompt": prompt, "max_tokens": 6, "temperature": 0.7, "seed": seed, "logprobs": 1}
        reply = post(port, COMPLETIONS, body)
        assert reply["usage"] == {"prompt_tokens": len(prompt), "completion_tokens": 6, "total_tokens": len(prompt) + 6}
        return rollout(prompt, reply["choices"][0])

    with ThreadPoolExecutor(150) as pool:
        rollouts = list(pool.map(sample, range(150)))
    metrics = post(port, "/train", train_body(rollouts, DPPO))
    assert metrics["logprob_diff_mean"] <= metrics["logprob_diff_max"] < 2e-4
    assert (metrics["trained_tokens"], metrics["kept_fraction"]) == (900, 1)
    assert metrics["loss"] == pytest.approx(-1, abs=1e-4)
    # Entropy is the expected surprise of a draw.
    surprise = -sum(sum(each["logprobs"][-6:]) for each in rollouts) / 900
    assert metrics["entropy"] == pytest.approx(surprise, abs=0.15)


def sft_body(**changes):
    return train_body([{"tokens": [1, 2], "mask": [0, 1]} | changes])


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        (COMPLETIONS, {"prompt": []}, 400, "prompt"),
        (COMPLETIONS, {"prompt": [-1]}, 400, "prompt.0"),
        (COMPLETIONS, {"prompt": [259]}, 400, "vocabulary"),
        (COMPLETIONS, {"prompt": [1], "max_tokens": 2048}, 400, "maximum context length"),
        (COMPLETIONS, {"prompt": [1], "top_p": 0}, 400, "top_p"),
        (COMPLETIONS, {"prompt": [1], "temperature": 1e-300}, 422, "not finite"),
        (COMPLETIONS, "{", 400, "JSON"),
        ("/train", sft_body(mask=[0]), 400, "mask has 1 entries for 2 tokens"),
        ("/train", sft_body(mask=[1, 1]), 400, "mask[0]"),
        ("/train", sft_body(logprobs=[0]), 400, "logprobs has 1"),
        ("/train", sft_body(tokens=[1, 259]), 400, "vocabulary"),
        ("/train", sft_body() | {"loss": DPPO}, 400, "dppo needs"),
        ("/train", sft_body() | {"learning_rate": float("nan")}, 400, "learning_rate"),
        ("/save", {"dir": __file__, "optimizer": False}, 400, "directory"),
    ],
)
def test_a_bad_request_is_refused_and_harms_nothing(port, path, body, status, message):
    assert message in post(port, path, body, status)["error"]["message"]
    post(port, COMPLETIONS, {"prompt": [1], "max_tokens": 1})


@pytest.mark.parametrize("authorization", [{}, {"Authorization": "Bearer wrong"}])
def test_requests_need_the_token(port, authorization):
    post(port, "/train", sft_body(), 401, {"Content-Type": "application/json"} | authorization)


def test_a_checkpoint_loads_in_transformers_and_resumes_until_stdin_ends(port, folder_of, tmp_path):
    post(port, "/train", train_body(branching_batch()))
    assert post(port, "/save", {"dir": str(tmp_path), "optimizer": True}) == {}
    assert "not empty" in post(port, "/save", {"dir": str(tmp_path), "optimizer": True}, 400)["error"]["message"]
    assert not any(file.is_symlink() for file in tmp_path.iterdir())
    assert {file.name for file in folder_of().iterdir()} < {file.name for file in tmp_path.iterdir()}
    assert not any(AutoModelForCausalLM.from_pretrained(tmp_path, output_loading_info=True)[1].values())
    chat = AutoTokenizer.from_pretrained(tmp_path).apply_chat_template([{"role": "user", "content": "é"}])
    assert len(chat["input_ids"]) == len("user\né\n".encode()) + 2

    with spawn(tmp_path, "--resume") as process:
        ports = port, ready(process)
        for seed in (1, 2):
            unbroken, resumed = (post(each, "/train", train_body(branching_batch(seed))) for each in ports)
            assert resumed["loss"] == pytest.approx(unbroken["loss"], rel=1e-6)
        with send(ports[1], COMPLETIONS, {"prompt": [1], "max_tokens": 2000}):
            assert process.communicate(timeout=30) == ("", "")
        assert process.returncode == 0


def test_exits_when_stdin_ends_during_loading(folder_of):
    with spawn(folder_of()) as process:
        assert process.communicate(timeout=30) == ("", "")
        assert process.returncode == 0


def test_a_model_that_cannot_load_gives_one_line_and_status_2(folder_of, tmp_path):
    (tmp_path / "config.json").symlink_to(folder_of() / "config.json")
    (tmp_path / "model.safetensors").write_text("truncated")
    with spawn(tmp_path) as process:
        assert process.wait(120) == 2
        (line,) = process.stderr.readlines()
        assert line.startswith(f"cannot load the model in {tmp_path}: ")


def test_a_completion_is_dropped_when_its_client_leaves(start):
    learner, dropped = start(), threading.Event()
    with send(serve(learner, TOKEN), COMPLETIONS, {"prompt": [1], "max_tokens": 2000}):
        learner.jobs.get(timeout=30)()
        learner.sampler.completions[0].reply.add_done_callback(lambda _: dropped.set())
        learner.sampler.step()
    assert dropped.wait(30)
    learner.sampler.step()
    assert not learner.sampler.completions

"""The learner as its parent sees it: a process with a port."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pytest
from support import (
    DPPO,
    KL,
    LORA,
    PPO,
    SFT,
    TOKEN,
    VALUE,
    batch_file,
    branching_batch,
    finish,
    flat,
    random_tokens,
    rollout,
    save,
    submit,
    train,
    train_body,
)
from transformers import AutoModelForCausalLM, AutoTokenizer

from tmax_learner.checkpoint import read_tensors
from tmax_learner.protocol import BatchFile
from tmax_learner.server import serve

HEADERS = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
COMPLETIONS = "/v1/completions"
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
    Path(__file__).with_name("cramped_learner.py"),
]


@contextmanager
def spawn(folder, *options, program=("-m", "tmax_learner")):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "OMP_NUM_THREADS": "1"}
    if program is TORCHRUN:
        environment["CUDA_VISIBLE_DEVICES"] = ""  # There may be fewer GPUs than ranks.
    with tempfile.TemporaryDirectory() as scratch, (log := Path(scratch, "log")).open("w") as output:
        ready_file = Path(scratch, "ready.json")
        arguments = ["--model", folder, "--precision", "float32", "--ready-file", ready_file, *options]
        command = [sys.executable, *program, *arguments]
        with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stderr=output) as process:
            process.ready_file, process.log = ready_file, log
            try:
                yield process
            finally:
                print(log.read_text())


def ready(process):
    while not process.ready_file.exists():
        assert process.poll() is None
        time.sleep(0.05)
    return json.loads(process.ready_file.read_text())["port"]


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
    metrics = step(port, train_body(rollouts, DPPO))
    assert metrics["logprob_diff_mean"] <= metrics["logprob_diff_max"] < 2e-4
    assert (metrics["trained_tokens"], metrics["kept_fraction"]) == (900, 1)
    assert metrics["loss"] == pytest.approx(-1, abs=1e-4)
    # Entropy is the expected surprise of a draw.
    surprise = -sum(sum(each["logprobs"][-6:]) for each in rollouts) / 900
    assert metrics["entropy"] == pytest.approx(surprise, abs=0.15)


def sft_body(**changes):
    return train_body([{"tokens": [1, 2], "mask": [0, 1]} | changes])


def weights(folder):
    return flat(tensor for _, tensor in sorted(read_tensors(folder).items()))


def updates(port):
    return post(port, "/status", {})["updates"]


def step(port, body, status=200):
    return post(port, "/train", body | {"update": updates(port) + 1}, status)


def test_no_update_is_made_twice_or_skipped(port):
    done = step(port, sft_body())["updates"]
    for update in (done, done + 2):
        assert (
            f"next update is {done + 1}"
            in post(port, "/train", sft_body() | {"update": update}, 409)["error"]["message"]
        )
    assert updates(port) == done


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
        ("/train", sft_body() | {"loss": DPPO}, 400, "needs logprobs"),
        ("/train", sft_body() | {"loss": DPPO | KL}, 400, "--reference"),
        ("/train", sft_body() | {"loss": VALUE}, 400, "--critic"),
        ("/train", sft_body() | {"lines": [0, 1]}, 400, "has no line 1"),
        ("/train", sft_body() | {"batch": __file__}, 400, "line 0 of"),
        ("/train", sft_body() | {"batch": f"{__file__}.absent"}, 400, "batch"),
        ("/save", {"dir": ".", "optimizer": True, "precision": "bfloat16"}, 400, "must be float32"),
        ("/train", sft_body() | {"learning_rate": float("nan")}, 400, "learning_rate"),
        ("/save", {"dir": __file__, "optimizer": False}, 400, "directory"),
    ],
)
def test_a_bad_request_is_refused_and_harms_nothing(port, path, body, status, message):
    reply = step(port, body, status) if path == "/train" else post(port, path, body, status)
    assert message in reply["error"]["message"]
    post(port, COMPLETIONS, {"prompt": [1], "max_tokens": 1})


@pytest.mark.parametrize("authorization", [{}, {"Authorization": "Bearer wrong"}])
def test_requests_need_the_token(port, authorization):
    post(port, "/train", sft_body(), 401, {"Content-Type": "application/json"} | authorization)


def test_a_checkpoint_loads_in_transformers_and_resumes_until_stdin_ends(port, folder_of, tmp_path):
    step(port, train_body(branching_batch()))
    assert post(port, "/save", {"dir": str(tmp_path), "optimizer": True}) == {"updates": updates(port)}
    assert "not empty" in post(port, "/save", {"dir": str(tmp_path), "optimizer": True}, 400)["error"]["message"]
    assert not any(file.is_symlink() for file in tmp_path.iterdir())
    assert {file.name for file in folder_of().iterdir()} < {file.name for file in tmp_path.iterdir()}
    assert not any(AutoModelForCausalLM.from_pretrained(tmp_path, output_loading_info=True)[1].values())
    chat = AutoTokenizer.from_pretrained(tmp_path).apply_chat_template([{"role": "user", "content": "é"}])
    assert len(chat["input_ids"]) == len("user\né\n".encode()) + 2

    with spawn(tmp_path, "--resume") as process:
        ports = port, ready(process)
        for seed in (1, 2):
            unbroken, resumed = (step(each, train_body(branching_batch(seed))) for each in ports)
            assert resumed["loss"] == pytest.approx(unbroken["loss"], rel=1e-6)
        with send(ports[1], COMPLETIONS, {"prompt": [1], "max_tokens": 2000}):
            process.communicate(timeout=30)
        assert (process.returncode, process.log.read_text()) == (0, "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "lora"), [("wrapped qwen3.5", None), ("tied_and_scaled", LORA)], ids=["full", "lora"]
)
def test_two_ranks_make_the_updates_of_one_and_either_resumes_the_other(start, folder_of, tmp_path, model, lora):
    options = {"lora": lora, "critic": True, "reference": folder_of(model), "row_tokens": 40}
    flags = ["--resume", "--critic", "--reference", folder_of(model), "--row-tokens=40", f"--lora={json.dumps(lora)}"]
    alone, batch = start(model, **options), branching_batch()
    for loss in (SFT, VALUE):
        train(alone, batch, loss)
    first = save(alone, optimizer=True)

    with spawn(first, *flags, program=TORCHRUN) as process:
        port = ready(process)
        # Some leave a rank with fewer rows, or none.
        for loss, lines in [(SFT, None), (DPPO | KL, None), (VALUE, [0, 4, 5]), (PPO, [3]), (SFT, []), (VALUE, None)]:
            actual, expected = step(port, train_body(batch, loss, lines=lines)), train(alone, batch, loss, lines=lines)
            assert actual | {"seconds": 0} == pytest.approx(expected | {"seconds": 0}, rel=1e-3, abs=1e-5)
            request = {"batch": batch_file(batch), "lines": lines}
            values = alone.values(BatchFile(**request))["values"]
            assert post(port, "/values", request)["values"] == [pytest.approx(line, abs=1e-4) for line in values]
            if loss is not VALUE:
                sampled = post(port, COMPLETIONS, {"prompt": [1, 2], "max_tokens": 2, "seed": 0})["choices"][0]
                (choice,) = finish(alone, submit(alone, [1, 2], max_tokens=2, seed=0))
                assert sampled["logprobs"]["token_logprobs"] == pytest.approx(
                    choice["logprobs"]["token_logprobs"], abs=1e-3
                )
        step(port, sft_body(mask=[0]), 400)
        step(port, sft_body(logprobs=[0, -1000], advantage=-1) | {"loss": PPO}, 422)
        post(port, "/save", {"dir": str(first), "optimizer": True}, 400)
        post(port, "/save", {"dir": str(tmp_path), "optimizer": True})

    resumed, last = start(tmp_path, resume=True, **options), weights(save(alone))
    assert (weights(tmp_path) - last).norm() < 1e-3 * (weights(first) - last).norm()
    for loss in (VALUE, VALUE, SFT, SFT):
        assert train(resumed, batch, loss)["loss"] == pytest.approx(train(alone, batch, loss)["loss"], rel=1e-4)


@pytest.mark.slow
def test_two_ranks_in_bfloat16_keep_tiny_updates(start, folder_of, tmp_path):
    alone, batch = start("qwen3", "bfloat16"), branching_batch()
    with spawn(folder_of("qwen3"), "--precision=bfloat16", program=TORCHRUN) as process:
        port, settings = ready(process), {"learning_rate": 1e-6, "weight_decay": 0}
        actual, expected = step(port, train_body(batch, **settings)), train(alone, batch, **settings)
        assert actual | {"seconds": 0} == pytest.approx(expected | {"seconds": 0}, rel=0.01)
        post(port, "/save", {"dir": str(tmp_path), "optimizer": False})
    before, after = weights(folder_of("qwen3")), weights(save(alone))
    assert (weights(tmp_path) - after).abs().mean() < 0.05 * (before - after).abs().mean()


def test_exits_when_stdin_ends_during_loading(folder_of):
    with spawn(folder_of()) as process:
        process.communicate(timeout=30)
        assert (process.returncode, process.log.read_text()) == (0, "")


def test_a_model_that_cannot_load_gives_one_line_and_status_2(folder_of, tmp_path):
    (tmp_path / "config.json").symlink_to(folder_of() / "config.json")
    (tmp_path / "model.safetensors").write_text("truncated")
    with spawn(tmp_path) as process:
        assert process.wait(120) == 2
        (line,) = process.log.read_text().splitlines()
        assert line.startswith(f"cannot load the model in {tmp_path}: ")


def test_a_completion_is_dropped_when_its_client_leaves(start):
    learner, dropped = start(), threading.Event()
    with send(serve(learner, "127.0.0.1"), COMPLETIONS, {"prompt": [1], "max_tokens": 2000}):
        learner.jobs.get(timeout=30)()
        learner.sampler.completions[0].reply.add_done_callback(lambda _: dropped.set())
        learner.sampler.step()
    assert dropped.wait(30)
    learner.sampler.step()
    assert not learner.sampler.completions

"""Every example runs, at a small size."""

import runpy
import socket
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import transformers as tf

import gaugeboard as gb

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parent.parent / "examples"
SMALL = ["--model", "tiny", "--steps", "2"]


def assert_logged(metric):
    runs = [gb.load(header.parent) for header in sorted(Path("runs").glob("*/run.json"))]
    assert runs[-1].series(metric).notna().any()
    assert all(run.series("coverage").min() == 1 for run in runs)
    assert not any((run.events["kind"] == "gauge_failed").any() for run in runs)


@pytest.mark.parametrize(
    ("name", "arguments", "metric"),
    [
        ("plain_loop", SMALL, "hessian_max_ev"),
        ("seq2seq_trainer", SMALL, "hessian_max_ev"),
        ("dp_clipping", SMALL, "clipping_cosine"),
        ("dp_clipping", [*SMALL, "--train", "attn"], "clipping_cosine"),
        ("t5_in_fp16", SMALL, "loss_scale"),
        ("ppo", [], "advantage_var"),
        ("custom", [], "agreement"),
    ],
)
def test_example(name, arguments, metric, monkeypatch):
    if name == "dp_clipping":
        model = tf.GPT2LMHeadModel(
            tf.GPT2Config(
                vocab_size=384, n_embd=8, n_layer=1, n_head=2, tokenizer_class="ByT5Tokenizer"
            )
        )
    else:
        model = tf.T5ForConditionalGeneration(
            tf.T5Config(
                vocab_size=384,
                d_model=8,
                d_kv=4,
                d_ff=8,
                num_layers=1,
                num_heads=2,
                decoder_start_token_id=0,
            )
        )
    model.save_pretrained("tiny")
    tf.ByT5Tokenizer().save_pretrained("tiny")
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    with gb.watch() if name == "t5_in_fp16" else nullcontext():  # it has no board
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert_logged(metric)


def test_trl_lora(monkeypatch):
    import fine_tuning

    tokenizer = fine_tuning.tokenizer()
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.content }} {{ 'a' if m.role == 'user' else eos_token }} "
        "{% endfor %}"
    )
    tokenizer.save_pretrained("tiny")
    fine_tuning.llama().save_pretrained("tiny")
    monkeypatch.setattr(sys, "argv", ["trl_lora", *SMALL])
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)  # Triton is interpreted here
    runpy.run_path(str(EXAMPLES / "trl_lora.py"), run_name="__main__")
    assert_logged("hessian_max_ev")


def test_torchrun():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    address = ["--master-addr", "127.0.0.1", "--master-port", port]
    subprocess.run([*launch, *address, EXAMPLES / "distributed.py"], check=True, timeout=240)
    assert_logged("grad_snr")


@pytest.mark.pretrained
def test_the_silent_fault_prints_what_the_readme_shows(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["silent_fault"])
    runpy.run_path(str(EXAMPLES / "silent_fault.py"), run_name="__main__")
    (finding,) = gb.diagnose(next(Path("runs").iterdir()))
    assert " ".join(str(finding).split()) in " ".join(
        (EXAMPLES.parent / "README.md").read_text("utf-8").split()
    )


def test_bad_rows():
    found = runpy.run_path(str(EXAMPLES / "bad_rows.py"))["suspects"]
    assert found["id"][:50].between(500, 559).all()

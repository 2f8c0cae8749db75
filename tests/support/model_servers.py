"""A real llama.cpp and a real Ollama, with a tiny untrained model. It says nonsense, in any schema's shape."""

import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import httpx
import numpy as np

from tests.support import free_port, wait_for

NAME = "tiny"
_TOOLS = Path(__file__).parents[2] / ".tools"
_WIDTH, _HEADS = 64, 2
_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant: "
_MODELFILE = (
    'FROM {}\nTEMPLATE """{{{{ range .Messages }}}}{{{{ .Role }}}}: {{{{ .Content }}}}\n{{{{ end }}}}assistant: """\n'
)


def write_model(path):
    """Its tokens are single ASCII characters, so a text has far more of them than any client would guess."""
    special = {"<unk>": gguf.TokenType.UNKNOWN, "<s>": gguf.TokenType.CONTROL, "</s>": gguf.TokenType.CONTROL}
    kinds = (
        special | {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)} | {"\u2581": gguf.TokenType.NORMAL}
    )
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(32768)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_head_count(_HEADS)
    writer.add_head_count_kv(_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(kinds))
    writer.add_token_types(list(kinds.values()))
    writer.add_token_scores([0.0] * len(kinds))
    writer.add_chat_template(_TEMPLATE)
    # The layers add nothing, and every token's embedding is the same. So it prefers the characters that end a value.
    liking = np.zeros((len(kinds), _WIDTH), np.float32)
    for rank, character in enumerate('0,:{[]}"'):
        liking[len(special) + ord(character)] = (rank + 1) / 8
    tensors = {"token_embd": np.ones_like(liking), "output": liking}
    tensors |= dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), np.ones(_WIDTH, np.float32))
    layers = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    tensors |= {f"blk.0.{name}": np.zeros((_WIDTH, _WIDTH), np.float32) for name in layers}
    for name, values in tensors.items():
        writer.add_tensor(f"{name}.weight", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@contextmanager
def _serving(command, url, folder, env=None):
    def answers():
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False).is_success

    with (folder / "log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log, env=env) as process:
        try:
            wait_for(answers, url, 120)
            yield
        finally:
            process.terminate()


@contextmanager
def llama_cpp(folder, context):
    """Yields its address."""
    port = free_port()
    command = [_TOOLS / "llama/bin/llama-server", "-m", write_model(folder / "tiny.gguf"), "--port", str(port)]
    command += ["--ctx-size", str(context), "--parallel", "1", "--threads", "1", "--jinja", "--offline"]
    with _serving(command, f"http://127.0.0.1:{port}/health", folder):
        yield f"http://127.0.0.1:{port}/v1"


@contextmanager
def ollama(folder, context=None, modelfile=None, threads=1):
    """Yields its address. With no `context` it has its default one, and with no `modelfile` the untrained model."""
    program, host = _TOOLS / "ollama/bin/ollama", f"127.0.0.1:{free_port()}"
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    env |= {"OLLAMA_CONTEXT_LENGTH": str(context)} if context else {}
    modelfile = modelfile or _MODELFILE.format(write_model(folder / "tiny.gguf"))
    (folder / "Modelfile").write_text(f"{modelfile}PARAMETER num_thread {threads}\n")
    with _serving([program, "serve"], f"http://{host}/", folder, env):
        subprocess.run([program, "create", NAME], cwd=folder, env=env, check=True, capture_output=True)
        yield f"http://{host}/v1"

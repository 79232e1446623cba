"""Real vLLM servers on loopback, with a small random model."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import requests

VOCABULARY = 512
PATIENCE = 600


def make_model(folder):
    import tokenizers
    import torch
    import transformers

    torch.manual_seed(1)
    # With weights this large, every token depends on all of the cache.
    shape = {"num_hidden_layers": 2, "hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=VOCABULARY, initializer_range=0.2, **shape)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    words = tokenizers.models.WordLevel({f"w{number}": number for number in range(VOCABULARY)}, "w0")
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words)).save_pretrained(folder)


def free_ports(count):
    """The first of so many in a row. They are below those that the system hands out meanwhile."""
    for first in range(free_ports.next, 32000, count):
        try:
            for port in range(first, first + count):
                socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        free_ports.next = first + count
        return first
    raise RuntimeError("there is no free port")


free_ports.next = 21000


class Server:
    def __init__(self, model, log, ranks=1, scheme=None, **settings):
        self.log, port = Path(log), free_ports(1 + ranks)
        self.url = f"http://127.0.0.1:{port}"
        self.command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", str(model)]
        self.command += ["--host", "127.0.0.1", "--port", str(port), "--tensor-parallel-size", str(ranks)]
        self.command += [
            "--dtype",
            "float32",
            "--enforce-eager",
            "--compilation-config",
            '{"custom_ops": ["none"]}',
        ]
        self.command += [
            "--max-model-len",
            "1024",
            "--num-gpu-blocks-override",
            "400",
            "--max-num-seqs",
            "16",
        ]
        self.command += ["--enable-prefix-caching", "--enable-prompt-tokens-details", "--swap-space", "0"]
        if scheme is not None:
            config = {
                "kv_connector": "BelayConnector",
                "kv_connector_module_path": "belay.vllm",
                "kv_role": "kv_both",
            }
            config["kv_connector_extra_config"] = {"address": f"{scheme}127.0.0.1:{port + 1}", **settings}
            self.command += ["--kv-transfer-config", json.dumps(config)]
        self.environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(
                [str(Path(__file__).with_name("plugin")), os.environ.get("PYTHONPATH", "")]
            ),
            "BELAY_SECRET": "for these tests",
            "VLLM_CPU_KVCACHE_SPACE": "1",
            "VLLM_CPU_OMP_THREADS_BIND": "|".join(["all"] * ranks),
            "OMP_NUM_THREADS": "1",
            # Nothing may leave this machine.
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "VLLM_NO_USAGE_STATS": "1",
            "HF_HUB_OFFLINE": "1",
        }
        self.session = requests.Session()
        self.session.trust_env = False
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, env=self.environment, stdout=log, stderr=log, start_new_session=True
            )

    def wait_until_ready(self):
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.session.get(f"{self.url}/health", timeout=PATIENCE).raise_for_status()
                return self
            except requests.ConnectionError:
                time.sleep(0.2)
        raise RuntimeError(f"the server did not start:\n{self.log.read_text()[-6000:]}")

    def signal(self, number):
        os.killpg(self.process.pid, number)

    def kill(self):
        if self.process.poll() is None:
            self.signal(signal.SIGKILL)
        self.process.wait()

    def complete(self, prompt, tokens=12, params=None, timeout=PATIENCE):
        body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
        answer = self.session.post(
            f"{self.url}/v1/completions", json={**body, "kv_transfer_params": params}, timeout=timeout
        )
        answer.raise_for_status()
        return answer.json()

    def prefill(self, prompt, **options):
        """Asks as vLLM's proxies do, and returns what they would pass to the decoder."""
        blank = dict.fromkeys(["remote_engine_id", "remote_block_ids", "remote_host", "remote_port"])
        params = {"do_remote_decode": True, "do_remote_prefill": False, **blank}
        return self.complete(prompt, 1, params, **options)["kv_transfer_params"]

    def cache_usage(self):
        """vLLM hears from its connector, and updates the figure, only in a step."""
        self.complete([3], 2)
        metrics = self.session.get(f"{self.url}/metrics", timeout=PATIENCE).text
        return float(re.search(r"^vllm:kv_cache_usage_perc.* (\S+)$", metrics, re.M)[1])

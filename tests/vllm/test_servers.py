"""A prefiller and a decoder give the tokens of one vLLM server alone. `./dev test-vllm` runs this."""

import contextlib
import itertools
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import requests
from servers import VOCABULARY, Server, make_model

LIFETIME = 6
TIMEOUT = 3
ROUTES = [("prefiller", "decoder"), ("two_ranks", "decoder"), ("prefiller", "two_ranks")]

pytestmark = [pytest.mark.timeout(900), pytest.mark.filterwarnings("default")]
seeds = itertools.count()


def new_prompt(length):
    return random.Random(next(seeds)).choices(range(3, VOCABULARY), k=length)


class Cluster:
    def __init__(self, folder, stack):
        make_model(folder / "model")

        def server(name, **options):
            started = Server(folder / "model", folder / f"{name}.log", **options)
            stack.callback(started.kill)
            return started

        self.alone = server("alone")
        self.prefiller = server("prefiller", scheme="", lifetime=LIFETIME, timeout=TIMEOUT)
        self.decoder = server("decoder", scheme="", timeout=TIMEOUT)
        self.two_ranks = server("two-ranks", ranks=2, scheme="tcp://", lifetime=LIFETIME, timeout=TIMEOUT)
        self.servers = [self.prefiller, self.decoder, self.two_ranks]
        self.alone.wait_until_ready()
        self.empty = {each: each.wait_until_ready().cache_usage() for each in self.servers}

    def decode(self, prompt, params, decoder=None):
        """Checks the tokens, and returns how many of the prompt's were not computed by the decoder."""
        answer = (decoder or self.decoder).complete(prompt, params=params)
        assert answer["choices"][0]["text"] == self.alone.complete(prompt)["choices"][0]["text"]
        return (answer["usage"]["prompt_tokens_details"] or {}).get("cached_tokens", 0)

    def expect_every_block_free(self, within):
        deadline = time.monotonic() + within
        while (usage := {each: each.cache_usage() for each in self.servers}) != self.empty:
            assert time.monotonic() < deadline, list(usage.values())


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("vllm"), stack)


@pytest.mark.parametrize("length", [2, 15, 16, 17, 200, 640])
@pytest.mark.parametrize("route", ROUTES, ids="-".join)
def test_a_loaded_prompt_gives_the_same_tokens(cluster, route, length):
    prefiller, decoder = (getattr(cluster, name) for name in route)
    prompt = new_prompt(length)
    assert cluster.decode(prompt, prefiller.prefill(prompt), decoder) == length - 1
    cluster.expect_every_block_free(LIFETIME / 2)


def test_another_prompts_blocks_would_change_the_tokens_and_are_refused(cluster):
    prompt, other = new_prompt(100), new_prompt(100)
    other[:48], other[64:] = prompt[:48], prompt[64:]
    assert len({cluster.alone.complete(each)["choices"][0]["text"] for each in (prompt, other)}) == 2
    nonce = cluster.prefiller.prefill(prompt)["belay_nonce"]
    assert cluster.decode(prompt, {**cluster.prefiller.prefill(other), "belay_nonce": nonce}) == 0
    cluster.expect_every_block_free(2 * LIFETIME)


def test_a_client_may_use_a_requests_id_again(cluster):
    with mock.patch.dict(cluster.prefiller.session.headers, {"X-Request-Id": "again"}):
        prompts = [new_prompt(100) for _ in range(3)]
        offers = [cluster.prefiller.prefill(prompt) for prompt in prompts]
    assert list(map(cluster.decode, prompts, offers)) == [0, 0, 99]
    cluster.expect_every_block_free(LIFETIME / 2)


def test_a_partial_hit_loads_only_the_rest(cluster):
    start = new_prompt(100)
    cluster.decoder.complete(start)
    for prompt in (start + new_prompt(70), start, start[:97]):
        assert cluster.decode(prompt, cluster.prefiller.prefill(prompt)) == len(prompt) - 1
    cluster.expect_every_block_free(LIFETIME / 2)


def test_a_decoder_that_comes_after_expiry_computes_the_prompt(cluster):
    prompts = [new_prompt(300) for _ in range(2)]
    params = [cluster.prefiller.prefill(prompt) for prompt in prompts]
    assert cluster.prefiller.cache_usage() > cluster.empty[cluster.prefiller]
    cluster.expect_every_block_free(2 * LIFETIME)
    for _ in range(8):  # These reuse every block.
        cluster.prefiller.complete(new_prompt(900), 1)
    assert (
        cluster.decode(prompts[0], params[0]) == cluster.decode(prompts[1], params[1], cluster.two_ranks) == 0
    )
    assert "expired" in cluster.decoder.log.read_text()


@pytest.mark.parametrize(
    "change", [{"belay_tickets": ["nonsense"]}, {"belay_tickets": 7}, {"belay_nonce": ""}]
)
def test_bad_parameters_mean_computing_the_prompt(cluster, change):
    prompt = new_prompt(50)
    assert cluster.decode(prompt, {**cluster.prefiller.prefill(prompt), **change}) == 0


def test_requests_that_are_aborted_at_random_harm_no_others(cluster):
    def one_request(seed):
        chance = random.Random(seed)
        prefiller, decoder = (getattr(cluster, name) for name in chance.choice(ROUTES))
        prompt = shared[: chance.randrange(60)] + new_prompt(chance.randrange(2, 300))
        if seed % 3 != 0:
            return cluster.decode(prompt, prefiller.prefill(prompt), decoder) == len(prompt) - 1
        with contextlib.suppress(requests.Timeout):
            params = prefiller.prefill(prompt, timeout=chance.uniform(0.005, 2))
            decoder.complete(prompt, 200, params, timeout=chance.uniform(0.002, 0.1))
        return False

    shared = new_prompt(60)
    with ThreadPoolExecutor(4) as clients:
        assert sum(clients.map(one_request, range(90))) > 45
    cluster.expect_every_block_free(2 * LIFETIME)


def test_an_abort_in_the_middle_of_a_load_frees_its_blocks_at_once(cluster):
    prompts = [new_prompt(300) for _ in range(2)]
    params = [cluster.prefiller.prefill(prompt) for prompt in prompts]
    cluster.prefiller.signal(signal.SIGSTOP)
    try:
        for decoder, prompt, each in zip(cluster.servers[1:], prompts, params, strict=True):
            with pytest.raises(requests.Timeout):
                decoder.complete(prompt, params=each, timeout=0.3)
            deadline = time.monotonic() + TIMEOUT / 2
            while decoder.cache_usage() != cluster.empty[decoder]:
                assert time.monotonic() < deadline
    finally:
        cluster.prefiller.signal(signal.SIGCONT)
    assert cluster.decode(prompts[0], None) == 0
    cluster.expect_every_block_free(2 * LIFETIME)


def test_a_prefiller_that_is_killed_and_restarted(cluster):
    prompts = [new_prompt(200) for _ in range(3)]
    params = [cluster.prefiller.prefill(prompt) for prompt in prompts[:2]]
    cluster.prefiller.kill()
    assert cluster.decode(prompts[0], params[0]) == 0
    cluster.prefiller.start()
    cluster.prefiller.wait_until_ready()
    assert cluster.decode(prompts[2], cluster.prefiller.prefill(prompts[2])) == 199
    assert cluster.decode(prompts[1], params[1]) == 0
    cluster.expect_every_block_free(2 * LIFETIME)

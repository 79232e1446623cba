"""The vLLM connector's two halves, under a model of vLLM's scheduler. tests/vllm has the real one."""

import collections
import contextlib
import socket
import time
from types import SimpleNamespace

import pytest
from support import PATIENCE

from belay.vllm._heads import by_block_and_head, heads_of, shares_for
from belay.vllm._scheduler import Scheduler
from belay.vllm._settings import Places, Settings, Shape
from belay.vllm._worker import Worker

BLOCKS, BLOCK_SIZE, HEADS, HEAD_SIZE = 12, 4, 4, 3
PROMPT = list(range(14))

# Each takes keys and values by block, head and token to the shape that a backend has.
LAYOUTS = {
    "flash": lambda cache: cache.transpose(2, 3).contiguous(),
    "flashinfer": lambda cache: cache.permute(1, 0, 3, 2, 4).contiguous(),
    "head-major": lambda cache: cache.transpose(2, 3),
    "processor": lambda cache: cache.flatten(2),
    "unified": lambda cache: cache.permute(1, 2, 3, 0, 4).flatten(3),
}


class Server:
    def __init__(self, stack, address, ranks, contents, generation="new", lifetime=PATIENCE):
        self.shape, self.recomputed, self.namesakes = Shape(BLOCK_SIZE, HEADS, ranks), [], set()
        for _ in range(100):
            with socket.create_server(("127.0.0.1", 0)) as probe:
                settings = Settings(
                    f"{address[:-1]}{min(probe.getsockname()[1], 65000)}", None, lifetime, PATIENCE
                )
            places = Places(settings, ranks, 0, str)
            with contextlib.suppress(Exception):  # One of the next ports may be taken.
                self.workers = [Worker(settings, self.shape, places, rank) for rank in range(ranks)]
                break
        recovery = SimpleNamespace(recompute=self.recomputed.append, forget=lambda request: None)
        self.scheduler = Scheduler(
            self.shape,
            places,
            "id",
            recovery if generation == "0.10" else None,
            generation == "new",
            self.namesakes.__contains__,
        )
        held = [heads_of(rank, ranks, HEADS) for rank in range(ranks)]
        self.caches = [LAYOUTS["unified"](contents[:, :, heads].clone()) for heads in held]
        for worker, cache in zip(self.workers, self.caches, strict=True):
            stack.callback(worker.engine.close)
            worker.register({"layer": cache, "its twin": cache}, BLOCKS, latent=False)
        self.counts, self.invalid = collections.Counter(), set()

    def step(self):
        """As vLLM does, it passes on only what every rank has reported."""
        plan = self.scheduler.take_plan(idle=True)
        for worker in self.workers:
            worker.carry_out(plan)
            reports = worker.take_reports()
            self.counts.update([("sent", name) for name in reports.sent])
            self.counts.update([("received", name) for name in reports.received])
            self.invalid |= worker.take_invalid_blocks()
        agreed = {"sent": set(), "received": set()}
        for key in [key for key, count in self.counts.items() if count == len(self.workers)]:
            agreed[key[0]].add(key[1])
            del self.counts[key]
        self.scheduler.on_reports(**agreed)
        return agreed

    def next_report(self):
        deadline = time.monotonic() + PATIENCE
        while not any((agreed := self.step()).values()) and not self.recomputed:
            assert time.monotonic() < deadline
        return agreed

    def prefill(self, blocks):
        request = request_with({"do_remote_decode": True}, computed=len(PROMPT))
        held, params = self.scheduler.on_finished(request, blocks, aborted=False)
        assert held
        return params

    def load(self, params, blocks, computed=0):
        request = request_with(params)
        self.scheduler.on_allocated(request, blocks, self.scheduler.tokens_to_load(request, computed))
        return request


def request_with(params, computed=0):
    return SimpleNamespace(
        request_id="r", prompt_token_ids=PROMPT, num_computed_tokens=computed, kv_transfer_params=params
    )


@pytest.fixture
def serve(torch, address):
    contents = torch.randn(2, BLOCKS, HEADS, BLOCK_SIZE, HEAD_SIZE)
    with contextlib.ExitStack() as stack:
        yield SimpleNamespace(
            contents=contents,
            prefiller=lambda ranks=1, **options: Server(stack, address, ranks, contents, **options),
            decoder=lambda ranks=1, **options: Server(stack, address, ranks, contents * 0, **options),
        )


@pytest.mark.parametrize("generation", ["0.10", "new"])
@pytest.mark.parametrize("ranks", [(1, 1), (2, 2), (1, 4), (4, 2), (8, 2), (2, 8)], ids=str)
def test_each_rank_loads_its_heads_beyond_a_partial_hit(serve, torch, ranks, generation):
    prefiller, decoder = serve.prefiller(ranks[0]), serve.decoder(ranks[1], generation=generation)
    decoder.load(prefiller.prefill([5, 2, 9, 7, 11]), [1, 8, 3, 4], computed=BLOCK_SIZE)
    assert not any(decoder.step().values())  # It has come before the prefiller's next step.
    assert not any(prefiller.step().values())
    assert decoder.next_report() == {"sent": set(), "received": {"r"}} and not decoder.invalid
    expected = serve.contents * 0
    expected[:, [8, 3, 4]] = serve.contents[:, [2, 9, 7]]
    for rank, cache in enumerate(decoder.caches):
        assert torch.equal(cache, LAYOUTS["unified"](expected[:, :, heads_of(rank, ranks[1], HEADS)]))
    decoder.step()
    assert prefiller.next_report()["sent"] == {"r"}


@pytest.mark.parametrize("generation", ["0.10", "0.11", "new"])
def test_a_load_after_expiry_is_reported_as_that_vllm_needs(serve, generation):
    prefiller, decoder = serve.prefiller(2, lifetime=0.001), serve.decoder(2, generation=generation)
    params = prefiller.prefill([1, 2, 3, 4])
    assert prefiller.next_report()["sent"] == {"r"}
    request = decoder.load(params, [5, 6, 7, 8])
    outcome = decoder.next_report()["received"], decoder.invalid, decoder.recomputed
    assert outcome == ((set(), set(), [request]) if generation == "0.10" else ({"r"}, {5, 6, 7, 8}, []))
    assert decoder.scheduler.tokens_to_load(request, 0) == 0


@pytest.mark.parametrize("generation", ["0.10", "0.11", "new"])
def test_an_aborted_load_frees_the_blocks_at_both_ends(serve, generation):
    prefiller, decoder = serve.prefiller(), serve.decoder(2, generation=generation)
    request = decoder.load(prefiller.prefill([1, 2, 3, 4]), [5, 6, 7, 8])
    decoder.step()
    assert decoder.scheduler.on_finished(request, [5, 6, 7, 8], aborted=True) == (generation != "new", None)
    assert decoder.next_report()["received" if generation == "new" else "sent"] == {"r"}
    assert not decoder.invalid and not decoder.recomputed
    assert prefiller.next_report()["sent"] == {"r"}


def test_a_request_that_loads_nothing_releases_the_prefillers_blocks(serve):
    prefiller, decoder = serve.prefiller(), serve.decoder()
    for end in (
        lambda params: decoder.scheduler.on_finished(request_with(params), [], aborted=True),
        lambda params: decoder.load({**params, "belay_nonce": "of another offer"}, [1, 2, 3, 4]),
        lambda params: prefiller.scheduler.on_finished(request_with(params), [1, 2, 3, 4], aborted=True),
    ):
        end(prefiller.prefill([1, 2, 3, 4]))
        assert not any(decoder.step().values())
        assert prefiller.next_report()["sent"] == {"r"}
    assert not decoder.caches[0].any()


def test_only_the_blocks_of_the_same_prompt_are_loaded(serve):
    prefiller, decoder = serve.prefiller(2), serve.decoder()
    params = prefiller.prefill([1, 2, 3, 4])
    changes = [
        {},
        {"prompt_token_ids": PROMPT[::-1]},
        {"mm_features": [SimpleNamespace(identifier="an image")]},
        {"cache_salt": "salt"},
        {"sampling_params": SimpleNamespace(prompt_logprobs=0)},
        {"kv_transfer_params": {**params, "belay_tickets": params["belay_tickets"][::-1]}},
        {"kv_transfer_params": {**params, "belay_tickets": params["belay_tickets"][:1]}},
    ]
    for number, change in enumerate(changes):
        request = SimpleNamespace(**{**vars(request_with(params)), "request_id": str(number), **change})
        assert decoder.scheduler.tokens_to_load(request, 0) == (0 if change else len(PROMPT)), change


def test_an_offer_outlives_a_second_end_of_its_request(serve):
    prefiller, decoder = serve.prefiller(), serve.decoder()
    params = prefiller.prefill([1, 2, 3, 4])
    assert prefiller.scheduler.on_finished(request_with({}), [1, 2, 3, 4], aborted=False) == (True, None)
    prefiller.step()
    decoder.load(params, [5, 6, 7, 8])
    assert decoder.next_report()["received"] == {"r"} and not decoder.invalid


def test_a_request_waits_for_the_blocks_of_its_namesake(serve):
    prefiller, decoder = serve.prefiller(), serve.decoder(generation="0.10")
    decoder.scheduler.on_finished(
        decoder.load(prefiller.prefill([1, 2, 3, 4]), [5, 6, 7, 8]), [], aborted=True
    )
    for server in (decoder, prefiller):
        server.namesakes.add("r")
        assert server.scheduler.tokens_to_load(request_with({}), 0) is None
        deadline = time.monotonic() + PATIENCE
        while server.scheduler.tokens_to_load(request_with({}), 0) is None:
            assert not any(server.step().values()) and time.monotonic() < deadline


@pytest.mark.parametrize("layout", LAYOUTS)
def test_blocks_and_heads_are_found_in_every_layout(torch, layout):
    cache = (
        torch.arange(BLOCKS * HEADS).view(1, BLOCKS, HEADS, 1, 1).expand(2, -1, -1, 8, HEAD_SIZE).contiguous()
    )
    for blocks in (None, BLOCKS, BLOCKS // 2):
        view = by_block_and_head(LAYOUTS[layout](cache), Shape(8, HEADS, 1), blocks, latent=False)
        expected = {HEADS + 2} if blocks != BLOCKS // 2 else {2 * HEADS + 2, 3 * HEADS + 2}
        assert set(view[1, 2].flatten().tolist()) == expected


def test_wrong_settings_are_named():
    for message, given in [
        ("no setting 'port'", {"port": 1}),
        ("timeout must be a positive number", {"timeout": "5"}),
        ("with a fixed port", {"address": "0.0.0.0:0"}),
        ("one for each of the 2 ranks", {"advertise": ["a", "b", "c"]}),
    ]:
        with pytest.raises(ValueError, match=message):
            Places(Settings.read(given), 2, 0, lambda: "host")
    places = Places(Settings.read({"advertise": ["a", "fd00::1"]}), 2, 3, str)
    assert [ticket[33:] for ticket in places.tickets(["0" * 32] * 2)] == ["a:5706", "[fd00::1]:5707"]
    with pytest.raises(ValueError, match="3 ranks cannot share 4 heads"):
        shares_for(0, Shape(4, 4, 1), 3)

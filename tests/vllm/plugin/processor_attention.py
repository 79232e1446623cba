"""Paged attention in plain PyTorch, as the build has no kernels for the processor."""

import torch
from vllm.v1.attention.backends.cpu_attn import TorchSDPABackend, TorchSDPABackendImpl
from vllm.v1.worker.cpu_worker import CPUWorker


class Attention(TorchSDPABackendImpl):
    def forward(self, layer, query, key, value, kv_cache, metadata, *unused, **more):
        if metadata is None:
            return query
        # As vLLM's own kernels do, it keeps each head's part of a block together.
        cache = kv_cache.view(2, kv_cache.shape[1], self.num_kv_heads, -1, self.head_size)
        block_size, slots = cache.shape[3], metadata.slot_mapping
        for half, new in zip(cache, (key, value), strict=True):
            half[slots // block_size, :, slots % block_size] = new.view(-1, self.num_kv_heads, self.head_size)

        queries = query.view(-1, self.num_heads, self.head_size).split(
            metadata.query_start_loc.diff().tolist()
        )
        tables = [*metadata.prefill_block_tables, *metadata.block_tables]
        outputs = []
        for asking, table, length in zip(queries, tables, metadata.seq_lens, strict=True):
            keys, values = (
                cache[:, table[: -(-length // block_size)]].transpose(1, 2).flatten(2, 3)[:, :, :length]
            )
            visible = torch.ones(len(asking), length, dtype=torch.bool).tril(length - len(asking))
            attended = torch.nn.functional.scaled_dot_product_attention(
                asking.transpose(0, 1), keys, values, visible, scale=self.scale, enable_gqa=True
            )
            outputs.append(attended.transpose(0, 1).flatten(1))
        return torch.cat(outputs)


class Backend(TorchSDPABackend):
    @staticmethod
    def get_impl_cls():
        return Attention


class Worker(CPUWorker):
    # The processor's worker answers only on rank 0, but a connector's reports are gathered from all ranks.
    @torch.inference_mode()
    def execute_model(self, scheduler_output):
        return self.model_runner.execute_model(scheduler_output, None)

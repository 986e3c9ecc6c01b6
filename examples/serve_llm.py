"""Serves a chat model tensor-parallel from asyncio, and goes on when a rank dies.

gyre run -n 3 --keep-going python examples/serve_llm.py
curl -N -d 'Why is the sky blue?' 127.0.0.1:8000
"""

import asyncio
import contextlib
import math
import os
from collections.abc import AsyncIterator
from typing import Any

import torch
from llm.model import load_shard, tokenizer
from llm.web import jobs, listen, read_options
from transformers import DynamicCache

import gyre


async def generate(
    comm: gyre.Communicator, model: Any, tokens: list[int], end: int
) -> AsyncIterator[int]:
    """Greedy decoding. It appends to `tokens`, so another call goes on where this one failed."""
    cache, cached, body = DynamicCache(), 0, model.model
    vocabulary = model.lm_head.weight.tensor_split(comm.size)
    logits, counts = torch.empty(model.config.vocab_size), [len(part) for part in vocabulary]
    while len(tokens) < end and tokens[-1] != tokenizer.eos_token_id:
        x = body.embed_tokens(torch.tensor([tokens[cached:]]))
        angles = body.rotary_emb(x, torch.arange(cached, len(tokens))[None])
        for layer in body.layers:
            part = torch.zeros_like(x)
            if len(layer.self_attn.q_proj.weight):  # there may be more ranks than heads
                part, _ = layer.self_attn(layer.input_layernorm(x), angles, None, cache)
            x += await comm.allreduce_async(part)
            x += await comm.allreduce_async(layer.mlp(layer.post_attention_layernorm(x)))
        part = vocabulary[comm.rank] @ body.norm(x[0, -1])
        await comm.allgather_async(part, logits, counts=counts)
        cached = len(tokens)
        tokens.append(int(logits.argmax()))
        yield tokens[-1]


async def work(comm: gyre.Communicator) -> None:
    model = load_shard(comm.rank, comm.size)
    print(f"rank {comm.rank} of {comm.size} is ready, pid {os.getpid()}", flush=True)
    while comm.rank != 0:
        async for _ in generate(comm, model, *await comm.recv_object_async(0, timeout=math.inf)):
            pass
    while True:
        tokens, end, answer = job = await jobs.get()
        try:
            for peer in range(1, comm.size):
                await comm.send_object_async((tokens, end), peer)
            async for token in generate(comm, model, tokens, end):
                answer.put_nowait(token)
        except (gyre.Error, asyncio.CancelledError):
            jobs.put_nowait(job)  # for the ranks that are left
            raise
        answer.put_nowait(None)


async def main() -> None:
    options, server = read_options(__doc__), None
    comm = await gyre.Communicator.create_async(gpu=False)
    while True:
        if comm.rank == 0 and not server:
            server = await listen(options)
            print("listening on {}:{}".format(*server.sockets[0].getsockname()), flush=True)
        working = asyncio.create_task(work(comm))
        with comm:
            try:
                await asyncio.gather(working, comm.watch_async())  # an idle rank must hear too
            except gyre.PeerLostError as error:
                print(error, flush=True)
                working.cancel()
                comm = await comm.shrink_async(quorum=1)


with contextlib.suppress(KeyboardInterrupt):
    asyncio.run(main())

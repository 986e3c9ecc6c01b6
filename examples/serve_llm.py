"""Serves a chat model tensor-parallel from asyncio, and goes on when a rank dies.

    pip install torch transformers aiohttp
    gyre run -n 3 --keep-going python examples/serve_llm.py
    curl -N -d 'Why is the sky blue?' 127.0.0.1:8000

Kill a rank in the middle of an answer: the others share the model out again and finish it. If that
is rank 0, its connections are lost, and the next rank takes over the port.
"""

import argparse
import asyncio
import contextlib
import functools
import math
import os
from collections.abc import AsyncIterator
from typing import Any

import torch
from aiohttp import web
from tokenizers.decoders import DecodeStream
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import gyre

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(MODEL)
# A job has the tokens so far, the length at which to stop, and a queue for the new tokens.
jobs: asyncio.Queue[tuple[list[int], int, asyncio.Queue[int | None]]] = asyncio.Queue()


def load_shard(comm: gyre.Communicator) -> Any:
    """The model with only this rank's attention heads and MLP columns. Shares may be uneven."""
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).requires_grad_(False)
    config, width = model.config, model.config.head_dim
    heads = torch.arange(config.num_attention_heads).tensor_split(comm.size)[comm.rank]
    kv_heads = heads * config.num_key_value_heads // config.num_attention_heads  # one for each
    q, kv = ((h[:, None] * width + torch.arange(width)).flatten() for h in (heads, kv_heads))
    inner = torch.arange(config.intermediate_size).tensor_split(comm.size)[comm.rank]
    for layer in model.model.layers:
        attn, mlp = layer.self_attn, layer.mlp
        attn.num_key_value_groups = 1
        rows = (attn.q_proj, q), (attn.k_proj, kv), (attn.v_proj, kv)
        for linear, kept in *rows, (mlp.gate_proj, inner), (mlp.up_proj, inner):
            linear.weight.data = linear.weight[kept]
        for linear, kept in (attn.o_proj, q), (mlp.down_proj, inner):
            linear.weight.data = linear.weight[:, kept]
    return model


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
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // comm.size))
    model = load_shard(comm)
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


async def listen(server: web.Server, host: str, port: int) -> asyncio.Server:
    """A killed rank's port may stay taken for a moment after its death is known."""
    start = functools.partial(asyncio.get_running_loop().create_server, server, host, port)
    for _ in range(100):
        with contextlib.suppress(OSError):
            return await start()
        await asyncio.sleep(0.1)
    return await start()


async def main(host: str, port: int, max_tokens: int) -> None:
    async def respond(request: web.BaseRequest) -> web.StreamResponse:
        try:
            chat = [{"role": "user", "content": (await request.read()).decode("utf-8-sig")}]
        except UnicodeError:
            return web.Response(status=400, text="The question is not UTF-8.\n")
        tokens = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        if len(tokens) + max_tokens > tokenizer.model_max_length:
            return web.Response(status=413, text="The question is too long.\n")
        response = web.StreamResponse(headers={"Content-Type": "text/plain; charset=utf-8"})
        await response.prepare(request)
        answer: asyncio.Queue[int | None] = asyncio.Queue()
        jobs.put_nowait((tokens, len(tokens) + max_tokens, answer))
        text = DecodeStream(skip_special_tokens=True)
        with contextlib.suppress(ConnectionError):  # the client has left
            while (token := await answer.get()) is not None:
                await response.write((text.step(tokenizer.backend_tokenizer, token) or "").encode())
        return response

    server = None
    comm = await gyre.Communicator.create_async(gpu=False)
    while True:
        if comm.rank == 0 and not server:
            server = await listen(web.Server(respond), host, port)
            print("listening on {}:{}".format(*server.sockets[0].getsockname()), flush=True)
        working = asyncio.create_task(work(comm))
        with comm:
            try:
                await asyncio.gather(working, comm.watch_async())  # an idle rank must hear too
            except gyre.PeerLostError as error:
                print(error, flush=True)
                working.cancel()
                comm = await comm.shrink_async(quorum=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--max-tokens", type=int, default=200)
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(main(**vars(parser.parse_args())))

"""The HTTP side: it makes a job of each question, and streams the answer as text."""

import argparse
import asyncio
import contextlib
import functools

from aiohttp import web
from tokenizers.decoders import DecodeStream

from .model import tokenizer

# A job has the tokens so far, the length at which to stop, and a queue for the new tokens.
jobs: asyncio.Queue[tuple[list[int], int, asyncio.Queue[int | None]]] = asyncio.Queue()


def read_options(usage: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(usage=usage)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--max-tokens", type=int, default=200)
    return parser.parse_args()


async def respond(max_tokens: int, request: web.BaseRequest) -> web.StreamResponse:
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


async def listen(options: argparse.Namespace) -> asyncio.Server:
    """A killed rank's port may stay taken for a moment after its death is known."""
    handler = web.Server(functools.partial(respond, options.max_tokens))
    loop = asyncio.get_running_loop()
    for _ in range(100):
        with contextlib.suppress(OSError):
            return await loop.create_server(handler, options.host, options.port)
        await asyncio.sleep(0.1)
    return await loop.create_server(handler, options.host, options.port)

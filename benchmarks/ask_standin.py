"""A teacher that answers every request after 200 ms: ask_standin.py. It prints its port, and GET /busy resets it."""

import asyncio
import json
import time

from aiohttp import web

LATENCY = 0.2
TEXT = "First add the tens, and then the ones. 先加十位，再加个位。" * 8


class StandIn:
    def __init__(self) -> None:
        self.requests, self.first, self.last = 0, 0.0, 0.0

    async def answer(self, request: web.Request) -> web.Response:
        self.first = self.first or time.monotonic()
        await request.read()
        await asyncio.sleep(LATENCY)
        self.requests, self.last = self.requests + 1, time.monotonic()
        return web.Response(body=json.dumps(completion(self.requests)), content_type="application/json")

    async def busy(self, request: web.Request) -> web.Response:
        """How many were being answered at once, on average, from the first request to the last reply."""
        figures = {"requests": self.requests, "at_once": self.requests * LATENCY / max(self.last - self.first, LATENCY)}
        self.__init__()
        return web.json_response(figures)

    async def models(self, request: web.Request) -> web.Response:
        return web.json_response({"data": [{"id": "stand-in"}]})


def completion(number: int) -> dict:
    message = {"role": "assistant", "content": f"{TEXT} {number}"}
    usage = {"prompt_tokens": 30, "completion_tokens": 150, "total_tokens": 180}
    return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage}


async def serve() -> None:
    standin, application = StandIn(), web.Application()
    application.router.add_post("/v1/chat/completions", standin.answer)
    application.router.add_get("/v1/models", standin.models)
    application.router.add_get("/busy", standin.busy)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve())

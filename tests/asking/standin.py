"""An OpenAI-compatible server on 127.0.0.1 that counts what it is sent, and answers as a test tells it to."""

import asyncio
import inspect
import json
import re
import threading
import time

from aiohttp import web

from molecule_assets.distilling.asking.rounds import AskRun
from molecule_assets.recipe.asking import Caps
from molecule_assets.recipe.project import load_project

# A domain, for the tests that need every stage to have work. Its server is never asked.
ASKED_DOMAIN = """
[domains.asked]
ask = [{ teacher = "r1", samples = 2 }, { teacher = "r1", over = "raw", template = "Retell: {text}" }]
filter = { where = { clarity = { min = 2 } } }
[teachers.r1]
url = "http://127.0.0.1:1/v1"
model = "big"
[annotate.clarity]
teacher = "r1"
template = "Rate: {prompt} {answer}"
scale = [1, 5]
"""


def steady_reply(body):
    return str(len(asked(body)) % 6) if asked(body).startswith("Rate") else f"As to {asked(body)[::-1]}"


def scoring_by(server):
    """The tables of a recipe whose log-probabilities a stand-in makes up: 3 in 4 for the real token."""

    def reply(body, request):
        likely, other = ({"logprob": logprob, "decoded_token": ""} for logprob in (-0.25, -2.0))
        entries = [{token: likely, int(not token): other} for token in body["prompt"][1:]]
        return {"choices": [{"text": "", "prompt_logprobs": [None, *entries]}]}

    server.reply = reply
    return f'[logprobs]\nteacher = "scorer"\ntop_k = 2\n[teachers.scorer]\nurl = "{server.url}"\nmodel = "scorer"\n'


def completion(text, finish_reason="stop", tokens=(20, 10), **message):
    return {
        "object": "chat.completion",
        "choices": [
            {"index": 0, "message": {"role": "assistant", "content": text, **message}, "finish_reason": finish_reason}
        ],
        "usage": {"prompt_tokens": tokens[0], "completion_tokens": tokens[1], "total_tokens": sum(tokens)},
    }


def error(status, message, headers=None, **more):
    return web.json_response({"error": {"message": message, **more}}, status=status, headers=headers)


def asked(body):
    return body["messages"][-1]["content"]


def sums(count, start=0):
    return [{"question": f"What is {n} plus {n + 1}?", "answer": str(2 * n + 1)} for n in range(start, start + count)]


def right_result(body):
    return sum(map(int, re.search(r"(\d+) plus (\d+)", asked(body)).groups()))


class StandIn:
    """`reply(body, request)` gives a text, a completion or a response, and may be a coroutine."""

    def __init__(self):
        self.bodies, self.keys, self.times = [], [], []
        self.in_flight = self.most_in_flight = 0
        self.reply = lambda body, request: f"Try {len(self.times)}. The answer is \\boxed{{{right_result(body)}}}."
        self._loop = asyncio.new_event_loop()
        application = web.Application(client_max_size=1 << 26)
        for route in ("/v1/chat/completions", "/v1/completions"):
            application.router.add_post(route, self._handle)
        self._runner = web.AppRunner(application, handler_cancellation=True, shutdown_timeout=0.1)
        self._loop.run_until_complete(self._runner.setup())
        self._loop.run_until_complete(web.TCPSite(self._runner, "127.0.0.1", 0).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def table(self, name="r1", model="big", params="max_tokens = 100", more=""):
        """Its table in a recipe. An answer costs 0.04."""
        return (
            f'[teachers.{name}]\nurl = "{self.url}"\nmodel = "{model}"\nparams = {{ {params} }}\n'
            f"price = {{ input = 1000, output = 2000 }}\n{more}\n"
        )

    def taken(self):
        """The requests since the last call."""
        bodies, self.bodies = self.bodies, []
        return bodies

    def close(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _handle(self, request):
        body = json.loads(await request.read())
        self.bodies.append(body)
        self.keys.append(request.headers.get("Authorization"))
        self.times.append(time.monotonic())
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            reply = self.reply(body, request)
            reply = await reply if inspect.isawaitable(reply) else reply
        finally:
            self.in_flight -= 1
        reply = completion(reply) if isinstance(reply, str) else reply
        return web.json_response(reply) if isinstance(reply, dict) else reply


def run_of(site, max_cost=None, max_requests=None):
    """A run of `ask`, without the seconds that Dagster adds."""
    project, notices = load_project(site.root), type(site.notices)()
    site.told = notices
    return AskRun(project, project.domains, Caps(max_cost, max_requests), site.open, notices)


def ask(site, *, is_attended=True, **caps):
    return run_of(site, **caps).send(is_attended=is_attended)


def journal(site, domain="math", teacher="r1"):
    return list(map(json.loads, (site.root / f"data/answers/{domain}/{teacher}.jsonl").read_bytes().splitlines()))


def standing(result):
    return result.answered, result.failed, result.waiting


def answer_by_batch(site, folder, reply):
    """One round of asking with no server. `reply(body)` gives each text."""
    for path in run_of(site).write_batches(folder).batches:
        results = [
            {"custom_id": row["custom_id"], "response": {"status_code": 200, "body": completion(reply(row["body"]))}}
            for row in map(json.loads, path.read_bytes().splitlines())
        ]
        site.write(f"data/answers/{path.name.partition('.')[0]}/{folder.name}.jsonl", results)

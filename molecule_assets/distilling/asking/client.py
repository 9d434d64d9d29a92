"""One teacher's server: a request posted once, and the message for a reply that must stop the run."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.redaction import HIDDEN, excerpt
from molecule_assets.reading.files.limits import MAX_RECORD_BYTES
from molecule_assets.reading.replies import Kind, Reply, has_a_message, read_reply
from molecule_assets.recipe.asking import TeacherSettings
from molecule_assets.remote.retry_after import seconds_asked_for

CONNECT_SECONDS = 30
CHAT = "/chat/completions"
DUMMY_KEY = re.compile(r".{0,7}|[A-Za-z -]{0,15}")  # such as EMPTY or not-needed, which may be words in an answer
QUOTED_CHARACTERS = 300
LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Server:
    def __init__(
        self,
        name: str,
        settings: TeacherSettings,
        route: str = CHAT,
        is_answer: Callable[[dict[str, Any]], bool] = has_a_message,
    ) -> None:
        self._is_answer = is_answer
        self._most_bytes = MAX_RECORD_BYTES // 2 if route == CHAT else 1 << 30  # a chat's reply becomes a record
        self._name = name
        self.settings = settings
        self._url = settings.url.rstrip("/").removesuffix(CHAT) + route
        self._key = _key_of(name, settings)
        self._headers = {"Content-Type": "application/json"}
        if self._key:
            self._headers["Authorization"] = f"Bearer {self._key}"
        if (settings.params or {}).get("stream"):  # llama.cpp drops the connection after a stream, without saying so
            self._headers["Connection"] = "close"
        self._timeout = aiohttp.ClientTimeout(total=settings.timeout, sock_connect=CONNECT_SECONDS)
        parts = urlsplit(self._url)
        is_direct = parts.hostname in LOOPBACK or proxy_bypass(parts.netloc)
        self._proxy = None if is_direct else getproxies().get(parts.scheme)

    async def post(self, session: aiohttp.ClientSession, body: bytes) -> Reply:
        """No redirect is followed, since it would take the key and the prompt to a place that the user did not name."""
        try:
            async with session.post(
                self._url,
                data=body,
                headers=self._headers,
                timeout=self._timeout,
                proxy=self._proxy,
                allow_redirects=False,
            ) as response:
                data = bytearray()
                async for piece in response.content.iter_any():
                    data += piece
                    if len(data) > self._most_bytes:
                        return Reply(Kind.PASSING, message="its reply had no end")
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL) as error:
            return Reply(Kind.UNREACHED, message=self._quoted(str(error)), is_free=True)
        except TimeoutError:
            return Reply(Kind.PASSING, message=f"no whole reply came within timeout = {self.settings.timeout:g}")
        except aiohttp.ClientError as error:  # its text may hold the request's headers
            return Reply(Kind.PASSING, message=f"the connection broke ({type(error).__name__})")
        reply = read_reply(response.status, bytes(data), self._is_answer)
        if reply.kind == Kind.ANSWER:
            return reply
        return replace(
            reply, message=self._quoted(reply.message), wait=seconds_asked_for(response.status, response.headers)
        )

    def without_key(self, line: bytes) -> bytes:
        """A line of JSON for the journal. A proxy may echo the headers that it was sent."""
        if DUMMY_KEY.fullmatch(self._key):
            return line
        return line.replace(json.dumps(self._key)[1:-1].encode(), HIDDEN.encode())

    def reason_to_stop(self, reply: Reply) -> str:
        said = reply.in_words
        settings = self.settings
        if reply.kind == Kind.WRONG_KEY:  # whose message may quote a part of the key
            fix = f"Check the key in {settings.key_env}" if settings.key_env else "Set key_env to its key's variable"
            problem = f"refused the key (status {reply.status}). {fix}, and that it may use {settings.model}."
        elif reply.kind == Kind.NO_BALANCE:
            problem = f"says that the account has no balance ({said}). Add credit."
        elif reply.kind == Kind.NO_MODEL:
            problem = f'does not know the model "{settings.model}", or this address ({said}). Check model and url.'
        elif reply.kind == Kind.MOVED:
            problem = f"redirects to another address (status {reply.status}), which is not followed. Correct url."
        elif reply.kind == Kind.UNREACHED:
            problem = f"cannot be reached ({said}). Start the server, or correct url."
        elif reply.kind == Kind.THROTTLED:
            problem = f"takes no more requests for now ({said}). Ask again later."
        elif reply.kind == Kind.REFUSED:
            problem = f"refuses every request ({said}). Check its max_tokens, and its server's context length."
        else:
            problem = f"fails every request ({said}). Check its params and its server."
        return f"teachers.{self._name}: {settings.url} {problem}"

    def _quoted(self, message: str) -> str:
        return excerpt(message.replace(self._key, HIDDEN) if self._key else message, QUOTED_CHARACTERS)


def _key_of(name: str, settings: TeacherSettings) -> str:
    key = os.environ.get(settings.key_env or "", "").strip()
    if settings.key_env and not key:
        raise MoleculeError(f"teachers.{name}: the variable {settings.key_env} is not set. Put the key in it.")
    if not (key.isascii() and key.isprintable()):
        raise MoleculeError(f"teachers.{name}: {settings.key_env} has a character that no key has. Set it again.")
    return key

"""Files on a web server."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import chain
from urllib.parse import parse_qsl, urlsplit

import requests
import urllib3
from xxhash import xxh3_128

from molecule_assets.core.urls import parts_of, root_of
from molecule_assets.remote.file_kinds import PAGE_START, require_no_page, require_readable_encoding
from molecule_assets.remote.retries import with_retries
from molecule_assets.remote.retry_after import seconds_asked_for
from molecule_assets.remote.service import (
    BLOCK_BYTES,
    CUT,
    STALLED,
    Changed,
    RemoteError,
    RemoteFile,
    RetryableError,
    error_for_status,
    timeout_seconds,
)
from molecule_assets.store.digests import key_of

ABOUT_KEYS = "If its URL is signed, that may have expired. A password goes in the URL or in ~/.netrc."
KEEPS_BEING_CUT = "the connection keeps being cut. Check the network, and try again."
PAGE_START_BYTES = 1024
OF_A_SIGNATURE = ("x-amz-", "x-goog-", "sig", "expires", "token", "awsaccesskeyid", "ossaccesskeyid", "policy", "key-")
OF_AZURE_S = frozenset("se sp sr st sv spr sks skt ske skv skoid sktid".split())


class Web:
    def __init__(self, signed: Mapping[str, str]) -> None:
        self._signed, self._session = signed, requests.Session()
        self._trusts_head = True  # until a GET contradicts it

    def look_up(self, name: str) -> RemoteFile:
        """By HEAD, or else by a GET whose body is not read.

        A signature is for GET alone, and some servers give HEAD the length of its own empty body.
        """
        url = self._whole_url(name)
        if self._trusts_head:
            with request(self._session, name, url, method="HEAD") as response:
                is_description = response.status_code == 200 and _whole_size(response) != 0
                if is_description or response.status_code == 429 or response.status_code >= 502:
                    return self._described(name, require_success(name, response, ABOUT_KEYS))
        with request(self._session, name, url) as response:
            return self._described(name, require_success(name, response, ABOUT_KEYS))

    def files_under(self, name: str) -> Iterator[RemoteFile]:
        return iter(())

    def read(self, file: RemoteFile, start: int) -> Iterator[bytes]:
        """A body that ends only by the connection's closing may have been cut, so it must come the same twice."""
        if start and file.tag is None:
            raise Changed(file.name, KEEPS_BEING_CUT)
        first, second = xxh3_128(), xxh3_128()
        with self._opened(file, start) as (body, has_known_end):
            for block in body:
                first.update(block)
                yield block
        if not has_known_end:
            with self._opened(file, start) as (body, _):
                for block in body:
                    second.update(block)
            if first.digest() != second.digest():
                raise Changed(file.name, KEEPS_BEING_CUT)
        # A plain server sends a file that is being rewritten as it finds it.
        if with_retries(partial(self.look_up, file.name)).tag != file.tag:
            raise Changed(file.name)

    @contextmanager
    def _opened(self, file: RemoteFile, start: int) -> Iterator[tuple[Iterator[bytes], bool]]:
        """Its body, and whether a cut would show."""
        with request(self._session, file.name, self._whole_url(file.name), start=start) as response:
            now = self._described(file.name, require_success(file.name, response, ABOUT_KEYS))
            is_resized = None not in (now.size, file.size) and now.size != file.size
            if now.tag != file.tag or is_resized:
                if not PAGE_START.match(response.raw.read(PAGE_START_BYTES)):  # which a proxy may have put there
                    self._trusts_head = False
                raise Changed(file.name)
            body = body_of(file, response, start)
            if "text/html" in response.headers.get("Content-Type", ""):
                body = chain([opening := next(body, b"")], body)
                require_no_page(file.name, opening, urlsplit(response.url).path)
            yield body, file.size is not None or now.size is not None or response.raw.chunked

    def _whole_url(self, name: str) -> str:
        """A query serves all that is below its URL, and a password serves its whole host."""
        for public in chain([name], (one for one in self._signed if name.startswith(f"{one}/"))):
            if public in self._signed:
                before, mark, query = self._signed[public].partition("?")
                return before.rstrip("/") + name.removeprefix(public) + mark + query
        hosts = (parts_of(url)[1] for public, url in self._signed.items() if root_of(public) == root_of(name))
        scheme, host, path = parts_of(name)
        return f"{scheme}://{next((one for one in hosts if '@' in one), host)}/{path}"

    def _described(self, name: str, response: requests.Response) -> RemoteFile:
        """The tag covers what a query asks for, but not its signature, so a URL that is signed again is unchanged."""
        size = _whole_size(response)
        etag, modified = response.headers.get("ETag"), response.headers.get("Last-Modified")
        query = parse_qsl(urlsplit(self._whole_url(name)).query)
        asked = [(k, v) for k, v in query if not k.lower().startswith(OF_A_SIGNATURE) and k not in OF_AZURE_S]
        tag = key_of(etag or [modified, size], asked) if etag or modified else None
        return RemoteFile(name, size, tag, (etag and etag.removeprefix("W/").strip('"')) or modified)


@contextmanager
def request(
    session: requests.Session,
    name: str,
    url: str,
    *,
    method: str = "GET",
    start: int = 0,
    headers: Mapping[str, str] | None = None,
) -> Iterator[requests.Response]:
    """The response, with its body still to be read. A failure while it is read is explained too."""
    own = {"Accept-Encoding": "identity", **({"Range": f"bytes={start}-"} if start else {}), **(headers or {})}
    try:
        with session.request(method, url, headers=own, stream=True, timeout=timeout_seconds()) as response:
            yield response
    except requests.exceptions.SSLError:
        cause = "its certificate is not trusted, or TLS failed (REQUESTS_CA_BUNDLE names others to trust)"
        raise RetryableError(name, cause) from None
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        said = str(error).lower()
        is_unreached = "refused" in said or "resolve" in said or "unreachable" in said
        cause = STALLED if "timed out" in said else "the server cannot be reached" if is_unreached else CUT
        raise RetryableError(name, cause) from None


def require_success(name: str, response: requests.Response, about_keys: str) -> requests.Response:
    if response.status_code not in (200, 206):
        wait = seconds_asked_for(response.status_code, response.headers)
        raise error_for_status(name, response.status_code, about_keys, wait)
    return response


def body_of(file: RemoteFile, response: requests.Response, start: int) -> Iterator[bytes]:
    """As it was sent. A server that knows no ranges sends it all, and what comes before `start` is passed over."""
    if file.size is not None and _whole_size(response) not in (None, file.size):
        raise RetryableError(file.name, "the server sent something else, of another size")
    is_part = response.status_code == 206
    if is_part and not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
        raise RemoteError(file.name, "the server sent another part than was asked for. Fetch the file by hand.")
    require_readable_encoding(file.name, response.headers.get("Content-Encoding", ""))
    surplus = 0 if is_part else start
    for block in response.raw.stream(BLOCK_BYTES, decode_content=False):
        if len(block) > surplus:
            yield block[surplus:]
        surplus = max(0, surplus - len(block))


def _whole_size(response: requests.Response) -> int | None:
    length = response.headers.get("Content-Range", "").rpartition("/")[2] or response.headers.get("Content-Length")
    return int(length) if length and length.isdecimal() else None

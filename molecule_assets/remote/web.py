"""Files on a web server."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

import requests
import urllib3

from molecule_assets.remote.service import (
    BLOCK_BYTES,
    CUT,
    STALLED,
    Changed,
    RemoteError,
    RemoteFile,
    Trouble,
    error_for_status,
    timeout_seconds,
)
from molecule_assets.store.digests import key_of

ABOUT_KEYS = "If its URL is signed, that may have expired. A password goes in the URL or in ~/.netrc."
OF_A_SIGNATURE = ("x-amz-", "x-goog-", "sig", "expires", "token", "awsaccesskeyid", "ossaccesskeyid", "policy", "key-")
OF_AZURE_S = frozenset("se sp sr st sv spr sks skt ske skv skoid sktid".split())


class Web:
    def __init__(self, signed: Mapping[str, str]) -> None:
        self._signed, self._session = signed, requests.Session()

    def look_up(self, name: str) -> RemoteFile:
        url = self._signed.get(name, name)
        with request(self._session, name, url, method="HEAD") as response:
            if response.ok or response.status_code >= 502:
                return self._described(name, require_success(name, response, ABOUT_KEYS))
        with request(self._session, name, url) as response:  # a signature is for GET alone. The body is not read
            return self._described(name, require_success(name, response, ABOUT_KEYS))

    def files_under(self, name: str) -> Iterator[RemoteFile]:
        return iter(())

    def read(self, file: RemoteFile, start: int) -> Iterator[bytes]:
        if start and file.tag is None:
            raise Changed(file.name, "the connection keeps being cut. Check the network, and try again.")
        with request(self._session, file.name, self._signed.get(file.name, file.name), start=start) as response:
            if self._described(file.name, require_success(file.name, response, ABOUT_KEYS)).tag != file.tag:
                raise Changed(file.name)
            yield from body_of(file, response, start)
        if (
            self.look_up(file.name).tag != file.tag
        ):  # a plain server sends a file that is being rewritten as it finds it
            raise Changed(file.name)

    def _described(self, name: str, response: requests.Response) -> RemoteFile:
        """The tag covers what a query asks for, but not its signature, so a URL that is signed again is unchanged."""
        size = _whole_size(response)
        etag, modified = response.headers.get("ETag"), response.headers.get("Last-Modified")
        query = parse_qsl(urlsplit(self._signed.get(name, name)).query)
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
        raise Trouble(name, cause) from None
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        said = str(error).lower()
        is_unreached = "refused" in said or "resolve" in said or "unreachable" in said
        cause = STALLED if "timed out" in said else "the server cannot be reached" if is_unreached else CUT
        raise Trouble(name, cause) from None


def require_success(name: str, response: requests.Response, about_keys: str) -> requests.Response:
    if response.status_code not in (200, 206):
        raise error_for_status(name, response.status_code, about_keys)
    return response


def body_of(file: RemoteFile, response: requests.Response, start: int) -> Iterator[bytes]:
    """As it was sent. A server that knows no ranges sends it all, and what comes before `start` is passed over."""
    if file.size is not None and _whole_size(response) not in (None, file.size):
        raise Trouble(file.name, "the server sent something else, of another size")
    is_part = response.status_code == 206
    if is_part and not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
        raise RemoteError(file.name, "the server sent another part than was asked for. Fetch the file by hand.")
    surplus = 0 if is_part else start
    for block in response.raw.stream(BLOCK_BYTES, decode_content=False):
        if len(block) > surplus:
            yield block[surplus:]
        surplus = max(0, surplus - len(block))


def _whole_size(response: requests.Response) -> int | None:
    length = response.headers.get("Content-Range", "").rpartition("/")[2] or response.headers.get("Content-Length")
    return int(length) if length and length.isdecimal() else None

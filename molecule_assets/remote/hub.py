"""Repositories on the Hugging Face hub. Its library gives the address and the token, and fetches the largest files.

The other requests are ours. The library's plain download logs a file's signed URL at each failure, waits out a rate
limit where no progress can be shown, and has timeouts of its own.
"""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import quote, unquote, urljoin, urlsplit

import msgspec
import requests
from huggingface_hub import constants
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from molecule_assets.remote.retries import with_retries
from molecule_assets.remote.service import NotFound, RemoteError, RemoteFile, RetryableError
from molecule_assets.remote.web import request, require_success, response_blocks
from molecule_assets.remote.xet import download_with_xet

S = TypeVar("S")
HUB_URL = re.compile(
    r"(?s)(hf://(?:(datasets|spaces|models)/)?([\w.-]+/[\w.-]+)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?)(?:/(.*))?"
)
CUT_SHORT = "the hub's listing was cut short. Try again."
ABOUT_KEYS = "Check its name. If it is private or gated, accept its terms and sign in: hf auth login, or HF_TOKEN."


class _HubUrl(NamedTuple):
    root: str  # the URL up to the path
    kind: str
    repository: str
    revision: str
    path: str


class _Sibling(msgspec.Struct):
    rfilename: str


class _Revision(msgspec.Struct):
    sha: str
    siblings: list[_Sibling] = []
    card: dict[str, object] | None = msgspec.field(name="cardData", default=None)


class _Entry(msgspec.Struct):
    type: str
    path: str
    oid: str = ""
    size: int | None = None


class Hub:
    def __init__(self) -> None:
        self._session, self._headers = requests.Session(), build_hf_headers()
        self._revisions: dict[str, _Revision] = {}  # so that all of a build's files come from one commit
        self._folders: dict[tuple[str, str], dict[str, RemoteFile]] = {}

    def look_up(self, name: str) -> RemoteFile:
        """The file's entry in its folder's listing, which is cached. A file that is not listed is asked for by name."""
        parsed = _parse_url(name)
        if not parsed.path:
            raise NotFound(name)
        folder = parsed.path.rpartition("/")[0]
        if (parsed.root, folder) not in self._folders:
            files = self._tree(name, folder, is_recursive=False)
            self._folders[parsed.root, folder] = {file.name: file for file in files}
        listed = self._folders[parsed.root, folder]
        if name in listed:
            return listed[name]
        url = _file_url(parsed, self._revision(name).sha)
        with request(self._session, name, url, method="HEAD", headers=self._headers) as response:
            require_success(name, response, ABOUT_KEYS)
        raise RemoteError(name, CUT_SHORT)

    def licenses(self, name: str) -> list[str]:
        """Those that the repository's card gives."""
        card = self._revision(name).card or {}
        stated = card.get("license")
        if stated == "other":
            stated = card.get("license_name", stated)
        names = stated if isinstance(stated, list) else [stated]
        return [name for name in names if isinstance(name, str) and name != "unknown"]

    def files_under(self, name: str) -> Iterator[RemoteFile]:
        return self._tree(name, _parse_url(name).path, is_recursive=True)

    def read(self, file: RemoteFile, start: int) -> Iterator[bytes]:
        url = _file_url(_parse_url(file.name), file.version)
        with request(self._session, file.name, url, start=start, headers=self._headers) as response:
            yield from response_blocks(file, require_success(file.name, response, ABOUT_KEYS), start)

    def must_download(self, file: RemoteFile) -> bool:
        """Whether the file is over 50 GB. The hub serves those only in chunks, from its Xet storage."""
        return (file.size or 0) > constants.MAX_HTTP_DOWNLOAD_SIZE

    def download(self, file: RemoteFile, target: Path) -> None:
        _, kind, repository, _, path = _parse_url(file.name)
        repo_type = kind.removesuffix("s")
        download_with_xet(file, target, repo_type=repo_type, repository=repository, path=path, about_keys=ABOUT_KEYS)

    def _tree(self, name: str, folder: str, *, is_recursive: bool) -> Iterator[RemoteFile]:
        """The files in a folder. Raises if the listing lacks any that the commit names."""
        parsed = _parse_url(name)
        revision = self._revision(name)
        commit = revision.sha
        prefix = f"{folder}/".lstrip("/")
        below = (sibling.rfilename for sibling in revision.siblings if sibling.rfilename.startswith(prefix))
        expected = {path for path in below if is_recursive or "/" not in path.removeprefix(prefix)}
        tree_url = f"{_api(parsed)}/tree/{commit}/{quote(folder, safe='')}".rstrip("/")
        first_page = f"{tree_url}?recursive={is_recursive}"
        url: str | None = first_page
        while url:
            try:
                entries, url = with_retries(partial(self._page, name, url, list[_Entry]))
            except NotFound:
                if url == first_page:
                    break
                raise RemoteError(name, CUT_SHORT) from None
            for entry in entries:
                if entry.type == "file":
                    expected.discard(entry.path)
                    tag = f"blob {entry.oid or commit + entry.path}"
                    yield RemoteFile(f"{parsed.root}/{entry.path}", entry.size, tag, commit)
        if expected:
            raise RemoteError(name, CUT_SHORT)

    def _revision(self, name: str) -> _Revision:
        parsed = _parse_url(name)
        if constants.HF_HUB_OFFLINE:
            raise RemoteError(name, "HF_HUB_OFFLINE is set. Unset it, or pin the URL with @ and a fetched commit.")
        if parsed.root not in self._revisions:
            url = f"{_api(parsed)}/revision/{quote(parsed.revision, safe='')}"
            try:
                self._revisions[parsed.root] = with_retries(partial(self._page, name, url, _Revision))[0]
            except NotFound:
                advice = "A data set's URL starts hf://datasets/" if parsed.kind == "models" else "Correct the URL"
                raise RemoteError(name, f"the hub has no such repository or revision. {advice}.") from None
        return self._revisions[parsed.root]

    def _page(self, name: str, url: str, kind: type[S]) -> tuple[S, str | None]:
        """What the hub answers, and where the next page is."""
        with request(self._session, name, url, headers=self._headers) as response:
            try:
                page = msgspec.json.decode(require_success(name, response, ABOUT_KEYS).content, type=kind)
            except msgspec.DecodeError:
                raise RetryableError(name, "the hub's answer was cut short, or was not the hub's") from None
        next_url = response.links.get("next", {}).get("url")
        if next_url:  # a mirror may name the hub's own host, and the token must go only to the endpoint
            next_url = urljoin(url, urlsplit(next_url)._replace(scheme="", netloc="").geturl())
        return page, next_url


def _api(parsed: _HubUrl) -> str:
    return f"{constants.ENDPOINT}/api/{parsed.kind}/{parsed.repository}"


def _file_url(parsed: _HubUrl, commit: str | None) -> str:
    repository = f"{parsed.kind}/{parsed.repository}".removeprefix("models/")
    return f"{constants.ENDPOINT}/{repository}/resolve/{commit}/{quote(parsed.path)}"


def _parse_url(name: str) -> _HubUrl:
    match = HUB_URL.fullmatch(name)
    if not match:
        raise RemoteError(name, "write a hub URL as hf://datasets/owner/name@revision/path. The last two are optional.")
    root, kind, repository, revision, path = match.groups()
    revision = unquote(revision or "main").replace("~parquet", "refs/convert/parquet")
    return _HubUrl(root, kind or "models", repository, revision, path or "")

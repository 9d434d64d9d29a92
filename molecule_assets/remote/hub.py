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
from molecule_assets.remote.service import NotThere, RemoteError, RemoteFile, RetryableError
from molecule_assets.remote.web import body_of, request, require_success
from molecule_assets.remote.xet import download_with_xet

S = TypeVar("S")
HUB_URL = re.compile(
    r"(?s)(hf://(?:(datasets|spaces|models)/)?([\w.-]+/[\w.-]+)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?)(?:/(.*))?"
)
CUT_SHORT = "the hub's listing was cut short. Try again."
ABOUT_KEYS = "Check its name. If it is private or gated, accept its terms and sign in: hf auth login, or HF_TOKEN."


class _Place(NamedTuple):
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
        """From its folder's listing, which serves its neighbours too. One that is not listed is asked for by name."""
        place = _place_of(name)
        if not place.path:
            raise NotThere(name)
        folder = place.path.rpartition("/")[0]
        if (place.root, folder) not in self._folders:
            self._folders[place.root, folder] = {one.name: one for one in self._tree(name, folder, is_recursive=False)}
        if file := self._folders[place.root, folder].get(name):
            return file
        url = _file_url(place, self._revision(name).sha)
        with request(self._session, name, url, method="HEAD", headers=self._headers) as response:
            require_success(name, response, ABOUT_KEYS)
        raise RemoteError(name, CUT_SHORT)

    def files_under(self, name: str) -> Iterator[RemoteFile]:
        return self._tree(name, _place_of(name).path, is_recursive=True)

    def read(self, file: RemoteFile, start: int) -> Iterator[bytes]:
        url = _file_url(_place_of(file.name), file.version)
        with request(self._session, file.name, url, start=start, headers=self._headers) as response:
            yield from body_of(file, require_success(file.name, response, ABOUT_KEYS), start)

    def must_download(self, file: RemoteFile) -> bool:
        """The hub serves a file of over 50 GB only in chunks, from its Xet storage."""
        return (file.size or 0) > constants.MAX_HTTP_DOWNLOAD_SIZE

    def download(self, file: RemoteFile, target: Path) -> None:
        _, kind, repository, _, path = _place_of(file.name)
        repo_type = kind.removesuffix("s")
        download_with_xet(file, target, repo_type=repo_type, repository=repository, path=path, about_keys=ABOUT_KEYS)

    def _tree(self, name: str, folder: str, *, is_recursive: bool) -> Iterator[RemoteFile]:
        """It is checked against the names that the commit itself gives."""
        place, (commit, siblings) = _place_of(name), msgspec.structs.astuple(self._revision(name))
        start = f"{folder}/".lstrip("/")
        below = (one.rfilename for one in siblings if one.rfilename.startswith(start))
        expected = {path for path in below if is_recursive or "/" not in path.removeprefix(start)}
        first = f"{_api(place)}/tree/{commit}/{quote(folder, safe='')}".rstrip("/") + f"?recursive={is_recursive}"
        url: str | None = first
        while url:
            try:
                entries, url = with_retries(partial(self._page, name, url, list[_Entry]))
            except NotThere:
                if url == first:
                    break
                raise RemoteError(name, CUT_SHORT) from None
            for one in (one for one in entries if one.type == "file"):
                expected.discard(one.path)
                yield RemoteFile(f"{place.root}/{one.path}", one.size, f"blob {one.oid or commit + one.path}", commit)
        if expected:
            raise RemoteError(name, CUT_SHORT)

    def _revision(self, name: str) -> _Revision:
        place = _place_of(name)
        if constants.HF_HUB_OFFLINE:
            raise RemoteError(name, "HF_HUB_OFFLINE is set. Unset it, or pin the URL with @ and a fetched commit.")
        if place.root not in self._revisions:
            url = f"{_api(place)}/revision/{quote(place.revision, safe='')}"
            try:
                self._revisions[place.root] = with_retries(partial(self._page, name, url, _Revision))[0]
            except NotThere:
                advice = "A data set's URL starts hf://datasets/" if place.kind == "models" else "Correct the URL"
                raise RemoteError(name, f"the hub has no such repository or revision. {advice}.") from None
        return self._revisions[place.root]

    def _page(self, name: str, url: str, kind: type[S]) -> tuple[S, str | None]:
        """What the hub answers, and where the next page is."""
        with request(self._session, name, url, headers=self._headers) as response:
            try:
                page = msgspec.json.decode(require_success(name, response, ABOUT_KEYS).content, type=kind)
            except msgspec.DecodeError:
                raise RetryableError(name, "the hub's answer was cut short, or was not the hub's") from None
        if following := response.links.get("next", {}).get("url"):  # a mirror may name the hub. The token stays with us
            following = urljoin(url, urlsplit(following)._replace(scheme="", netloc="").geturl())
        return page, following


def _api(place: _Place) -> str:
    return f"{constants.ENDPOINT}/api/{place.kind}/{place.repository}"


def _file_url(place: _Place, commit: str | None) -> str:
    repository = f"{place.kind}/{place.repository}".removeprefix("models/")
    return f"{constants.ENDPOINT}/{repository}/resolve/{commit}/{quote(place.path)}"


def _place_of(name: str) -> _Place:
    if not (found := HUB_URL.fullmatch(name)):
        raise RemoteError(name, "write a hub URL as hf://datasets/owner/name@revision/path. The last two are optional.")
    revision = unquote(found[4] or "main").replace("~parquet", "refs/convert/parquet")
    return _Place(found[1], found[2] or "models", found[3], revision, found[5] or "")

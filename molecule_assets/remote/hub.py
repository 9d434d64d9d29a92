"""Repositories on the Hugging Face hub. Its library gives the address and the token.

The requests are ours, since the library's own would keep a second copy of each file, and retry for minutes.
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, TypeVar
from urllib.parse import quote, unquote, urljoin, urlsplit

import msgspec
import requests
from huggingface_hub import constants
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from molecule_assets.remote.patience import patiently
from molecule_assets.remote.service import NotThere, RemoteError, RemoteFile, Trouble
from molecule_assets.remote.web import body_of, request, require_success

S = TypeVar("S")
HUB_URL = re.compile(
    r"(?s)(hf://(?:(datasets|spaces|models)/)?([\w.-]+/[\w.-]+)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?)(?:/(.*))?"
)
ABOUT_KEYS = "Check its name. If it is private or gated, accept its terms and sign in: hf auth login, or HF_TOKEN."


class _Place(NamedTuple):
    root: str  # the URL up to the path
    kind: str
    repository: str
    revision: str
    path: str


class _Revision(msgspec.Struct):
    sha: str


class _Entry(msgspec.Struct):
    type: str
    path: str
    oid: str = ""
    size: int | None = None


class Hub:
    def __init__(self) -> None:
        self._session, self._headers = requests.Session(), build_hf_headers()
        self._commits: dict[str, str] = {}  # so that all of a build's files come from one
        self._folders: dict[tuple[str, str], dict[str, RemoteFile]] = {}

    def look_up(self, name: str) -> RemoteFile:
        place = _place_of(name)
        if (key := (place.root, place.path.rpartition("/")[0])) not in self._folders and place.path:
            self._folders[key] = {file.name: file for file in self._tree(name, key[1], is_recursive=False)}
        if name not in self._folders.get(key, {}):
            raise NotThere(name)
        return self._folders[key][name]

    def files_under(self, name: str) -> Iterator[RemoteFile]:
        return self._tree(name, _place_of(name).path, is_recursive=True)

    def read(self, file: RemoteFile, start: int) -> Iterator[bytes]:
        place = _place_of(file.name)
        repository = f"{place.kind}/{place.repository}".removeprefix("models/")
        url = f"{constants.ENDPOINT}/{repository}/resolve/{file.version}/{quote(place.path)}"
        with request(self._session, file.name, url, start=start, headers=self._headers) as response:
            yield from body_of(file, require_success(file.name, response, ABOUT_KEYS), start)

    def _tree(self, name: str, folder: str, *, is_recursive: bool) -> Iterator[RemoteFile]:
        place, commit = _place_of(name), self._commit(name)
        first = f"{_api(place)}/tree/{commit}/{quote(folder, safe='')}".rstrip("/") + f"?recursive={is_recursive}"
        url: str | None = first
        while url:
            try:
                entries, url = patiently(partial(self._page, name, url, list[_Entry]))
            except NotThere:
                if url == first:
                    return
                raise RemoteError(name, "the hub's listing of it broke off. Try again.") from None
            for one in (one for one in entries if one.type == "file"):
                yield RemoteFile(f"{place.root}/{one.path}", one.size, f"blob {one.oid or commit + one.path}", commit)

    def _commit(self, name: str) -> str:
        place = _place_of(name)
        if constants.HF_HUB_OFFLINE:
            raise RemoteError(name, "HF_HUB_OFFLINE is set. Unset it, or pin the URL with @ and a fetched commit.")
        if place.root not in self._commits:
            url = f"{_api(place)}/revision/{quote(place.revision, safe='')}"
            try:
                self._commits[place.root] = patiently(partial(self._page, name, url, _Revision))[0].sha
            except NotThere:
                advice = "A data set's URL starts hf://datasets/" if place.kind == "models" else "Correct the URL"
                raise RemoteError(name, f"the hub has no such repository or revision. {advice}.") from None
        return self._commits[place.root]

    def _page(self, name: str, url: str, kind: type[S]) -> tuple[S, str | None]:
        """What the hub answers, and where the next page is."""
        with request(self._session, name, url, headers=self._headers) as response:
            try:
                page = msgspec.json.decode(require_success(name, response, ABOUT_KEYS).content, type=kind)
            except msgspec.DecodeError:
                raise Trouble(name, "the hub's answer was cut short, or was not the hub's") from None
        if following := response.links.get("next", {}).get("url"):  # a mirror may name the hub. The token stays with us
            following = urljoin(url, urlsplit(following)._replace(scheme="", netloc="").geturl())
        return page, following


def _api(place: _Place) -> str:
    return f"{constants.ENDPOINT}/api/{place.kind}/{place.repository}"


def _place_of(name: str) -> _Place:
    if not (found := HUB_URL.fullmatch(name)):
        raise RemoteError(name, "write a hub URL as hf://datasets/owner/name@revision/path. The last two are optional.")
    revision = unquote(found[4] or "main").replace("~parquet", "refs/convert/parquet")
    return _Place(found[1], found[2] or "models", found[3], revision, found[5] or "")

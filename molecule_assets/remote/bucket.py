"""A bucket of S3 or Google Cloud Storage, or a container of Azure's, through obstore."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

from molecule_assets.errors import needs_extra
from molecule_assets.remote.credentials import ABOUT_KEYS, CONFIGS, ROLE_VARIABLE
from molecule_assets.remote.patience import Patience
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
from molecule_assets.urls import parts_of

PART_BYTES, MOST_PARTS = 5 << 20, 9000
PAGE = 1000


class Bucket:
    def __init__(self, scheme: str, bucket: str) -> None:
        with needs_extra("cloud", f"{scheme}://"):
            from obstore import exceptions, store

        self._root, self._errors = f"{scheme}://{bucket}", (exceptions.BaseError, OSError, ValueError)
        config, timeout = CONFIGS[scheme](), timedelta(seconds=timeout_seconds())
        self._about_keys = ABOUT_KEYS[scheme]
        if config.get("skip_signature"):
            self._about_keys += f" No keys were found. To use this machine's own role, set {ROLE_VARIABLE}=1."
        client = {"connect_timeout": timeout, "read_timeout": timeout, "timeout": timedelta(days=7)}
        client_options = client | {"allow_http": str(config.get("endpoint")).startswith("http://")}
        kind: Any = {"s3": store.S3Store, "gs": store.GCSStore, "az": store.AzureStore}[scheme]
        try:  # its own retries are brief. They spare a large upload from starting again for one part's 503
            retries = {"max_retries": 2, "retry_timeout": timeout / 5}
            self._store = kind(bucket, config=config, client_options=client_options, retry_config=retries)
        except self._errors:
            raise RemoteError(self._root, f"its settings cannot be used. {self._about_keys}") from None

    def look_up(self, name: str) -> RemoteFile:
        """A proxy may give HEAD the length of its own empty body, so only GET can tell that an object is empty."""
        key = parts_of(name)[2]
        with self._explained(name):
            found = self._store.head(key)
            return self._described(found if found["size"] else self._store.get(key).meta)

    def files_under(self, name: str) -> Iterator[RemoteFile]:
        """A listing ends only when asking for what comes after its last key gives nothing.

        The library takes any page that names no next one for the last, even an error page from a proxy.
        """
        patience, last, has_more = Patience(), "", True
        while has_more:
            try:
                before = last
                with self._explained(name):
                    for page in self._store.list(parts_of(name)[2] or None, offset=last or None, chunk_size=PAGE):
                        if new := [found for found in page if found["path"] > before]:
                            last = max(last, *(found["path"] for found in new))
                            yield from map(self._described, new)
                            patience.renew()
                has_more = last != before
            except Trouble as trouble:
                patience.wait_after(trouble)

    def read(self, file: RemoteFile, start: int) -> Iterator[bytes]:
        with self._explained(file.name):
            options = {"range": {"offset": start}} if start else {}
            result = self._store.get(parts_of(file.name)[2], options=options)
            if self._described(result.meta).tag != file.tag:
                raise Changed(file.name)
            yield from map(bytes, result.stream(BLOCK_BYTES))

    def write(self, name: str, content: Path | bytes, parts_at_once: int = 1) -> None:
        """The object appears whole or not at all."""
        size = len(content) if isinstance(content, bytes) else content.stat().st_size
        with self._explained(name):
            part = max(PART_BYTES, size // MOST_PARTS)
            self._store.put(parts_of(name)[2], content, chunk_size=part, max_concurrency=parts_at_once)

    def _described(self, found: dict[str, Any]) -> RemoteFile:
        """Azure quotes an ETag in one answer and not in another."""
        version = (found["e_tag"] or "").strip('"') or found["last_modified"].strftime("%Y-%m-%dT%H:%M:%SZ")
        return RemoteFile(f"{self._root}/{found['path']}", found["size"], version, version)

    @contextmanager
    def _explained(self, name: str) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            raise self._explanation(name, str(error)) from None

    def _explanation(self, name: str, said: str) -> RemoteError:
        code, status = re.search(r"<Code>(\w+)</Code>", said), re.search(r"status code: (\d{3})", said)
        if code and code[1] in ("NoSuchBucket", "ContainerNotFound"):
            return RemoteError(name, "there is no such bucket. Correct the URL or the endpoint.")
        if odd := re.search(r'invalid path: .*?Path "([^"]*)"', said):
            return RemoteError(name, f"the key {odd[1]} cannot be a file's name. Rename it, or list other prefixes.")
        if "redirect without LOCATION" in said:
            return RemoteError(name, "its bucket is in another region. Set AWS_REGION to that.")
        if code and code[1] in ("RequestTimeout", "NoSuchUpload", "IncompleteBody"):
            return Trouble(name, CUT)
        if status:
            return error_for_status(name, int(status[1]), f"{f'It says {code[1]}. ' if code else ''}{self._about_keys}")
        if re.search("(?i)timed ?out|Timeout,", said):
            return Trouble(name, STALLED)
        if re.search("ConnectionRefused|ConnectError|dns error", said):
            return Trouble(name, "the server cannot be reached")
        if "certificate" in said.lower():
            return RemoteError(name, "its certificate is not trusted. SSL_CERT_FILE names others to trust.")
        return Trouble(name, f"{CUT}, or the answer made no sense")

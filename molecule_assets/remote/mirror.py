"""The copies of a project's remote sources, under `build/remote/`. Whoever changes them holds the store's lock."""

import os
import re
import shutil
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from molecule_assets.core.urls import MIRROR_FOLDER, WEB, copy_of, parts_of
from molecule_assets.remote import Services
from molecule_assets.remote.download import Meter, download, require_room
from molecule_assets.remote.listing import WantedUrl, list_files, look_up_all
from molecule_assets.remote.retries import OnProgress, showing_waits, thread_map
from molecule_assets.remote.service import Changed, NotThere, RemoteFile
from molecule_assets.store.atomic import replace_file
from molecule_assets.store.digests import FileDigest, key_of
from molecule_assets.store.objects import Store
from molecule_assets.store.snapshots import Snapshots

INDEX_FILE, JOURNAL_FILE = "index.json", "journal.jsonl"
WITHOUT_ROOM = "Narrow their URLs with a glob or with exclude, or link build/ to a larger disk."
ROUNDS = 3  # of listing and fetching, while files change in between
PINNED = re.compile(r"hf://[^@]+@([0-9a-f]{7,40})(?:/|$)")


class Copy(msgspec.Struct, frozen=True, array_like=True, gc=False):
    file: RemoteFile
    digest: FileDigest


class Index(msgspec.Struct):
    copies: dict[str, Copy] = {}
    listed: dict[str, list[str]] = {}  # the names that each URL of the recipe gave
    named: dict[str, list[str]] = {}  # the audio that each domain's speech rows name by URL, if it exists or not
    settings: str = ""  # a digest of the recipe's keys that `listed` depends on
    fetched: float = 0.0  # when the last whole fetch began


class Mirror:
    """Each file that arrives gets a line in a journal, so that a fetch that is killed loses none of them."""

    def __init__(self, root: Path, services: Services | None = None) -> None:
        self._root, self._folder, self._services = root, root / MIRROR_FOLDER, services or Services()
        self.index = Index()
        with suppress(FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            self.index = msgspec.json.decode((self._folder / INDEX_FILE).read_bytes(), type=Index)
        with suppress(FileNotFoundError):
            for line in (self._folder / JOURNAL_FILE).read_bytes().splitlines():
                with suppress(msgspec.DecodeError, UnicodeDecodeError):
                    copy = msgspec.json.decode(line, type=Copy)
                    self.index.copies[copy.file.name] = copy

    def versions(self, names: Iterable[str]) -> dict[str, str | None]:
        return {name: self.index.copies[name].file.version for name in names if name in self.index.copies}

    def fetch(self, wanted: Sequence[WantedUrl], settings: str, snapshots: Snapshots, progress: OnProgress) -> None:
        """Bring the copies up to date, or raise and leave the lists of files as they were."""
        started, may_trust_pins = time.time(), settings == self.index.settings
        for round_ in range(1, ROUNDS + 1):
            listings = []
            for one in wanted:
                progress(f"Listing {one.url}", 0, 1)
                pinned = self._pinned(one.url) if may_trust_pins else None
                is_whole = pinned is not None and all(self._has(file, snapshots) for file in pinned)
                with showing_waits(progress):
                    listings.append(pinned if pinned and is_whole else self._list(one))
            if self._download([file for files in listings for file in files], snapshots, progress, round_ == ROUNDS):
                break
        self.index.listed = {}
        for one, files in zip(wanted, listings, strict=True):
            names = {*self.index.listed.get(one.url, ()), *(file.name for file in files)}
            self.index.listed[one.url] = sorted(names)
        self.index.settings, self.index.fetched = settings, started
        self._save()

    def fetch_named(self, domain: str, names: Collection[str], snapshots: Snapshots, progress: OnProgress) -> None:
        """Files that rows name. One that does not exist is no error here: it is missing, as a local one would be."""
        listed = {name for own in self.index.listed.values() for name in own}
        names = sorted(set(names) - listed)
        if not names and domain not in self.index.named:
            return
        was_named = set(self.index.named.get(domain, ()))
        settled = {name for name in names if PINNED.match(name) and name in was_named}
        settled -= {name for name in settled & self.index.copies.keys() if not self._is_intact(name, snapshots)}
        for round_ in range(1, ROUNDS + 1):
            with showing_waits(progress):
                files = look_up_all(self._services, [name for name in names if name not in settled])
            if self._download(files, snapshots, progress, round_ == ROUNDS):
                break
        for name in set(names) - settled - {file.name for file in files}:
            self._remove(name)
        self.index.named[domain] = names
        self._save()

    def has_any(self, names: Collection[str]) -> bool:
        """Whether any of these exists at its service."""
        return bool(look_up_all(self._services, names))

    def differences(self, wanted: Sequence[WantedUrl]) -> dict[str, str | None]:
        """The files that a fetch would change, each with its new tag. It downloads nothing."""
        now: dict[str, str | None] = {}
        before = {name for one in wanted for name in self.index.listed.get(one.url, ())}
        for one in wanted:
            now |= {file.name: file.tag for file in self._pinned(one.url) or self._list(one)}
        named = {name for own in self.index.named.values() for name in own}
        watched = {name for name in named if not PINNED.match(name) and parts_of(name)[0] not in WEB}
        now |= {file.name: file.tag for file in look_up_all(self._services, watched)}
        known = {name: copy.file.tag for name, copy in self.index.copies.items() if name in before or name in watched}
        differing = (name for name in sorted({*now, *known}) if now.get(name, "gone") != known.get(name, "new"))
        return {name: now.get(name, "gone") for name in differing}

    def keep_only(self, urls: Collection[str], domains: Collection[str]) -> None:
        """Free the copies that none of these URLs gives, and that no speech row of these domains names."""
        index = self.index
        index.listed = {url: names for url, names in index.listed.items() if url in urls}
        index.named = {domain: names for domain, names in index.named.items() if names and domain in domains}
        needed = {name for names in (*index.listed.values(), *index.named.values()) for name in names}
        if self._folder.is_dir() and (unneeded := index.copies.keys() - needed):
            for name in unneeded:
                self._remove(name)
            self._save()

    def _list(self, wanted: WantedUrl) -> list[RemoteFile]:
        return list_files(self._services, wanted, self.index.listed.get(wanted.url, ()))

    def _pinned(self, url: str) -> list[RemoteFile] | None:
        """What it gave last time, if it names a commit."""
        if not (pin := PINNED.match(url)) or not (names := self.index.listed.get(url)):
            return None
        files = [self.index.copies[name].file for name in names if name in self.index.copies]
        is_commit = all((file.version or "").startswith(pin[1]) for file in files)
        return files if is_commit and len(files) == len(names) else None

    def _has(self, file: RemoteFile, snapshots: Snapshots) -> bool:
        copy = self.index.copies.get(file.name)
        if not copy or not file.tag or copy.file.tag != file.tag:
            return False
        has_its_size = copy.digest.bytes > 0 if file.size is None else copy.digest.bytes == file.size
        return has_its_size and self._is_intact(file.name, snapshots)

    def _is_intact(self, name: str, snapshots: Snapshots) -> bool:
        snapshot = snapshots.take_if_readable(copy_of(self._root, name))
        return snapshot is not None and snapshot.digest == self.index.copies[name].digest

    def _download(self, files: list[RemoteFile], snapshots: Snapshots, progress: OnProgress, is_last: bool) -> bool:
        """Returns whether all were still as listed."""
        due = []
        blobs = {copy.file.tag: name for name, copy in self.index.copies.items() if name.startswith("hf://")}
        for file in {file.name: file for file in files}.values():
            if self._has(file, snapshots):
                self.index.copies[file.name] = Copy(file, self.index.copies[file.name].digest)
            elif (twin := blobs.get(file.tag)) and self._has(msgspec.structs.replace(file, name=twin), snapshots):
                with Store.of(self._root).draft() as draft:  # the same file at another revision
                    draft.link("twin", copy_of(self._root, twin))
                    self._place(draft.path / "twin", Copy(file, self.index.copies[twin].digest))
            else:
                due.append(file)
        if not due:
            return True
        meter, all_held = Meter(progress, "Fetching", sizes := [file.size or 0 for file in due]), True
        with Store.of(self._root).draft() as draft, showing_waits(progress):
            replaced = sum(self.index.copies[one.name].digest.bytes for one in due if one.name in self.index.copies)
            require_room(draft.path, sum(sizes) - replaced, "The remote sources need", WITHOUT_ROOM)
            for file, digest in thread_map(partial(self._download_one, draft.path, meter, is_last), due):
                if digest:
                    self._place(draft.path / key_of(file.name), Copy(file, digest))
                all_held &= digest is not None
        return all_held

    def _download_one(self, folder: Path, meter: Meter, is_last: bool, file: RemoteFile) -> FileDigest | None:
        try:
            return download(self._services.of(file.name), file, folder / key_of(file.name), meter.add)
        except (Changed, NotThere):
            if is_last:
                raise
            return None

    def _place(self, arrived: Path, copy: Copy) -> None:
        """A file may have become a folder since the last fetch, or a folder a file."""
        path = copy_of(self._root, copy.file.name)
        if path.is_dir():
            shutil.rmtree(path)
        if not path.parent.is_dir():
            for parent in (parent for parent in path.parents if parent.is_file()):
                parent.unlink()
            path.parent.mkdir(parents=True)
        os.replace(arrived, path)
        self.index.copies[copy.file.name] = copy
        with (self._folder / JOURNAL_FILE).open("ab") as journal:
            journal.write(b"\n" + msgspec.json.encode(copy))

    def _remove(self, name: str) -> None:
        if self.index.copies.pop(name, None):
            with suppress(OSError):  # it ends at the first folder that is not empty
                (path := copy_of(self._root, name)).unlink()
                os.removedirs(path.parent)

    def _save(self) -> None:
        replace_file(Store.of(self._root).scratch, self._folder / INDEX_FILE, msgspec.json.encode(self.index))
        (self._folder / JOURNAL_FILE).unlink(missing_ok=True)

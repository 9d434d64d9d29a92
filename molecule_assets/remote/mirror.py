"""The copies of a project's remote sources, under `build/remote/`. Whoever changes them holds the store's lock."""

import os
import re
import shutil
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec

from molecule_assets.core.urls import MIRROR_FOLDER, WEB_SCHEMES, copy_of, parts_of
from molecule_assets.remote import Services
from molecule_assets.remote.download import ByteProgress, download, require_room
from molecule_assets.remote.listing import WantedUrl, list_files, look_up_all
from molecule_assets.remote.retries import OnProgress, showing_waits, thread_map
from molecule_assets.remote.service import FileChanged, HasCards, NotFound, RemoteFile
from molecule_assets.store.atomic import replace_file
from molecule_assets.store.digests import FileDigest, key_of
from molecule_assets.store.notes import read_note
from molecule_assets.store.objects import Store
from molecule_assets.store.snapshots import Snapshots

INDEX_FILE, JOURNAL_FILE = "index.json", "journal.jsonl"
NO_ROOM_ADVICE = "Narrow their URLs with a glob or with exclude, or link build/ to a larger disk."
ROUNDS = 3  # of listing and fetching, while files change in between
PINNED = re.compile(r"hf://[^@]+@([0-9a-f]{7,40})(?:/|$)")


class MirroredFile(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A remote file as it was listed, and the digest of its local copy."""

    file: RemoteFile
    digest: FileDigest


class MirrorIndex(msgspec.Struct):
    copies: dict[str, MirroredFile] = {}
    listed: dict[str, list[str]] = {}  # the names that each URL of the recipe gave
    named: dict[str, list[str]] = {}  # the audio that each domain's speech rows name by URL, if it exists or not
    licenses: dict[str, list[str]] = {}  # by the URL of the recipe, where its service has cards
    settings: str = ""  # a digest of the recipe's keys that `listed` depends on
    fetched: float = 0.0  # when the last whole fetch began


class Mirror:
    """The local copies and their index. Each file that arrives is journalled, so a fetch that is killed loses none."""

    def __init__(self, root: Path, services: Services | None = None) -> None:
        self._root = root
        self._folder = root / MIRROR_FOLDER
        self._services = services or Services()
        self.index = read_note(self._folder / INDEX_FILE, MirrorIndex) or MirrorIndex()
        with suppress(FileNotFoundError):
            for line in (self._folder / JOURNAL_FILE).read_bytes().splitlines():
                with suppress(msgspec.DecodeError, UnicodeDecodeError):
                    copy = msgspec.json.decode(line, type=MirroredFile)
                    self.index.copies[copy.file.name] = copy

    def versions(self, names: Iterable[str]) -> dict[str, str | None]:
        return {name: self.index.copies[name].file.version for name in names if name in self.index.copies}

    def fetch(self, wanted: Sequence[WantedUrl], settings: str, snapshots: Snapshots, progress: OnProgress) -> None:
        """Bring the copies up to date, or raise and leave the lists of files as they were."""
        started = time.time()
        may_trust_pins = settings == self.index.settings
        for attempt in range(1, ROUNDS + 1):
            listings = []
            for source in wanted:
                progress(f"Listing {source.url}", 0, 1)
                pinned = self._pinned(source.url) if may_trust_pins else None
                if pinned and all(self._has(file, snapshots) for file in pinned):
                    listings.append(pinned)
                else:
                    with showing_waits(progress):
                        listings.append(self._list(source))
                        service = self._services.of(source.url)
                        if isinstance(service, HasCards):
                            self.index.licenses[source.url] = service.licenses(source.url)
            if self._download(list(chain.from_iterable(listings)), snapshots, progress, is_last=attempt == ROUNDS):
                break
        self.index.listed = {}
        for source, files in zip(wanted, listings, strict=True):
            names = {*self.index.listed.get(source.url, ()), *(file.name for file in files)}
            self.index.listed[source.url] = sorted(names)
        self.index.settings, self.index.fetched = settings, started
        self._save()

    def fetch_named(self, domain: str, names: Collection[str], snapshots: Snapshots, progress: OnProgress) -> None:
        """Fetch the audio that a domain's rows name by URL. An absent file is no error here, as a local one is not."""
        listed = set(chain.from_iterable(self.index.listed.values()))
        names = sorted(set(names) - listed)
        if not names and domain not in self.index.named:
            return
        was_named = set(self.index.named.get(domain, ()))
        unchanged = {name for name in names if PINNED.match(name) and name in was_named}
        damaged = {name for name in unchanged if name in self.index.copies and not self._is_intact(name, snapshots)}
        to_look_up = [name for name in names if name not in unchanged or name in damaged]
        for attempt in range(1, ROUNDS + 1):
            with showing_waits(progress):
                files = look_up_all(self._services, to_look_up)
            if self._download(files, snapshots, progress, is_last=attempt == ROUNDS):
                break
        for name in set(to_look_up) - {file.name for file in files}:
            self._remove(name)
        self.index.named[domain] = names
        self._save()

    def has_any(self, names: Collection[str]) -> bool:
        """Whether any of these exists at its service."""
        return bool(look_up_all(self._services, names))

    def differences(self, wanted: Sequence[WantedUrl]) -> dict[str, str | None]:
        """The files that a fetch would change, each with its new tag. It downloads nothing."""
        now: dict[str, str | None] = {}
        before: set[str] = set()
        for source in wanted:
            before.update(self.index.listed.get(source.url, ()))
            files = self._pinned(source.url) or self._list(source)
            now |= {file.name: file.tag for file in files}
        named = chain.from_iterable(self.index.named.values())
        watched = {name for name in named if not PINNED.match(name) and parts_of(name)[0] not in WEB_SCHEMES}
        now |= {file.name: file.tag for file in look_up_all(self._services, watched)}
        known = {name: copy.file.tag for name, copy in self.index.copies.items() if name in before or name in watched}
        differing = (name for name in sorted({*now, *known}) if now.get(name, "gone") != known.get(name, "new"))
        return {name: now.get(name, "gone") for name in differing}

    def keep_only(self, urls: Collection[str], domains: Collection[str]) -> None:
        """Free the copies that none of these URLs gives, and that no speech row of these domains names."""
        index = self.index
        index.listed = {url: names for url, names in index.listed.items() if url in urls}
        index.licenses = {url: names for url, names in index.licenses.items() if url in urls}
        index.named = {domain: names for domain, names in index.named.items() if names and domain in domains}
        needed = set(chain(*index.listed.values(), *index.named.values()))
        unneeded = index.copies.keys() - needed
        if unneeded and self._folder.is_dir():
            for name in unneeded:
                self._remove(name)
            self._save()

    def _list(self, wanted: WantedUrl) -> list[RemoteFile]:
        return list_files(self._services, wanted, self.index.listed.get(wanted.url, ()))

    def _pinned(self, url: str) -> list[RemoteFile] | None:
        """The files that a URL gave last time, if it names a commit and so cannot have changed."""
        pin = PINNED.match(url)
        names = self.index.listed.get(url)
        if not pin or not names:
            return None
        files = [self.index.copies[name].file for name in names if name in self.index.copies]
        is_commit = all((file.version or "").startswith(pin[1]) for file in files)
        return files if is_commit and len(files) == len(names) else None

    def _has(self, file: RemoteFile, snapshots: Snapshots) -> bool:
        """Whether there is an intact copy of this version of the file."""
        copy = self.index.copies.get(file.name)
        if not copy or not file.tag or copy.file.tag != file.tag:
            return False
        has_its_size = copy.digest.bytes > 0 if file.size is None else copy.digest.bytes == file.size
        return has_its_size and self._is_intact(file.name, snapshots)

    def _is_intact(self, name: str, snapshots: Snapshots) -> bool:
        snapshot = snapshots.take_if_readable(copy_of(self._root, name))
        return snapshot is not None and snapshot.digest == self.index.copies[name].digest

    def _download(self, files: list[RemoteFile], snapshots: Snapshots, progress: OnProgress, is_last: bool) -> bool:
        """Fetch the files that have no current copy. Returns whether all were still as listed.

        On the last attempt, a file that has changed or gone is an error.
        """
        needed = self._reuse_copies(files, snapshots)
        if not needed:
            return True
        sizes = [file.size or 0 for file in needed]
        byte_progress = ByteProgress(progress, "Fetching", sizes)
        copies = self.index.copies
        replaced_bytes = sum(copies[file.name].digest.bytes for file in needed if file.name in copies)
        all_as_listed = True
        with Store.of(self._root).draft() as draft, showing_waits(progress):
            require_room(draft.path, sum(sizes) - replaced_bytes, "The remote sources need", NO_ROOM_ADVICE)
            for file, digest in thread_map(partial(self._download_one, draft.path, byte_progress, is_last), needed):
                if digest is None:
                    all_as_listed = False
                else:
                    self._place(draft.path / key_of(file.name), MirroredFile(file, digest))
        return all_as_listed

    def _reuse_copies(self, files: list[RemoteFile], snapshots: Snapshots) -> list[RemoteFile]:
        """Keep or link the copies that are here already, and return the files that must be downloaded."""
        needed = []
        hub_name_by_tag = {copy.file.tag: name for name, copy in self.index.copies.items() if name.startswith("hf://")}
        distinct = {file.name: file for file in files}
        for file in distinct.values():
            same_blob = hub_name_by_tag.get(file.tag)  # such as the same file at another revision
            if self._has(file, snapshots):
                self.index.copies[file.name] = MirroredFile(file, self.index.copies[file.name].digest)
            elif same_blob and self._has(msgspec.structs.replace(file, name=same_blob), snapshots):
                with Store.of(self._root).draft() as draft:
                    draft.link("blob", copy_of(self._root, same_blob))
                    self._place(draft.path / "blob", MirroredFile(file, self.index.copies[same_blob].digest))
            else:
                needed.append(file)
        return needed

    def _download_one(
        self, folder: Path, byte_progress: ByteProgress, is_last: bool, file: RemoteFile
    ) -> FileDigest | None:
        try:
            return download(self._services.of(file.name), file, folder / key_of(file.name), byte_progress.add)
        except (FileChanged, NotFound):
            if is_last:
                raise
            return None

    def _place(self, arrived: Path, copy: MirroredFile) -> None:
        """Move a download to its place, and journal it. A file may have become a folder, or a folder a file."""
        path = copy_of(self._root, copy.file.name)
        if path.is_dir():
            shutil.rmtree(path)
        if not path.parent.is_dir():
            for parent in path.parents:
                if parent.is_file():
                    parent.unlink()
            path.parent.mkdir(parents=True)
        os.replace(arrived, path)
        self.index.copies[copy.file.name] = copy
        with (self._folder / JOURNAL_FILE).open("ab") as journal:
            journal.write(b"\n" + msgspec.json.encode(copy))

    def _remove(self, name: str) -> None:
        if self.index.copies.pop(name, None):
            path = copy_of(self._root, name)
            with suppress(OSError):  # it ends at the first folder that is not empty
                path.unlink()
                os.removedirs(path.parent)

    def _save(self) -> None:
        replace_file(Store.of(self._root).scratch, self._folder / INDEX_FILE, msgspec.json.encode(self.index))
        (self._folder / JOURNAL_FILE).unlink(missing_ok=True)

"""Record what a build does to a folder, and make the folders that a power cut could leave at each moment."""

import os
import stat
from contextlib import ExitStack, contextmanager

CALLS = ("write", "fsync", "rename", "link", "symlink", "unlink", "rmdir")
UNSYNCED_DATA = {
    "lost": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
}
# Which folders keep the names that were not synced, by how deep they lie in the store.
UNSYNCED_NAMES = {
    "all": lambda depth: True,
    "none": lambda depth: False,
    "top": lambda depth: depth == 0,
    "upper": lambda depth: depth <= 1,
    "lower": lambda depth: depth > 0,
}
OUTCOMES = [("all", data) for data in UNSYNCED_DATA] + [(names, "zeroed") for names in list(UNSYNCED_NAMES)[1:]]


class Disk:
    """A state has each inode's content: a folder's names and inodes, a file's bytes and time, or a link's target."""

    def __init__(self, store):
        self._store, self._held, self._open = store, set(), ExitStack()
        self.moments = []
        self._synced = self._scan()

    @contextmanager
    def recording(self, monkeypatch, is_skipped=lambda descriptor: False):
        def watching(name, real):
            def call(*arguments, **options):
                result = None if name == "fsync" else real(*arguments, **options)
                now = self._scan()
                if name == "fsync" and not is_skipped(arguments[0]):
                    inode = os.fstat(arguments[0]).st_ino
                    self._synced = self._synced | {inode: now[inode]}
                self.moments.append((now, self._synced))
                return result

            return call

        with self._open, monkeypatch.context() as patch:
            for name in CALLS:
                patch.setattr(os, name, watching(name, getattr(os, name)))
            yield

    def images(self):
        """Each different thing that the store could then hold, as {path: None for a folder, a file or a link}."""
        seen, root, known = set(), self._store.stat().st_ino, {}
        for now, synced in self.moments:
            known |= now
            for names, data in OUTCOMES:
                image = dict(self._after_the_cut(root, (), known, synced, UNSYNCED_NAMES[names], UNSYNCED_DATA[data]))
                if (key := hash(tuple(sorted(image.items())))) not in seen:
                    seen.add(key)
                    yield image

    def _after_the_cut(self, inode, path, now, synced, keeps_names, spoil):
        content = now[inode]
        if isinstance(content, dict):
            yield path, None
            for name, child in (content if keeps_names(len(path)) else synced.get(inode, {})).items():
                if name != "drafts":
                    yield from self._after_the_cut(child, (*path, name), now, synced, keeps_names, spoil)
        elif isinstance(content, str) or synced.get(inode) == content:
            yield path, content
        else:
            yield path, (spoil(content[0]), content[1])

    def _scan(self):
        state, pending = {}, [str(self._store)]
        while pending:
            found = os.lstat(path := pending.pop())
            if stat.S_ISLNK(found.st_mode):
                state[found.st_ino] = os.readlink(path)
            elif stat.S_ISDIR(found.st_mode):
                state[found.st_ino] = {one.name: one.inode() for one in os.scandir(path) if one.name != "lock"}
                pending += [f"{path}/{name}" for name in state[found.st_ino]]
            else:
                earlier = self.moments[-1][0].get(found.st_ino) if self.moments else None
                if earlier and (len(earlier[0]), earlier[1]) == (found.st_size, found.st_mtime_ns):
                    state[found.st_ino] = earlier
                else:
                    with open(path, "rb") as file:
                        state[found.st_ino] = file.read(), found.st_mtime_ns
            if found.st_ino not in self._held:  # so that no later file gets its number
                self._held.add(found.st_ino)
                self._open.callback(os.close, os.open(path, os.O_PATH | os.O_NOFOLLOW))
        return state


def restore(image, store):
    for parts, content in image.items():
        path = store.joinpath(*parts)
        if content is None:
            path.mkdir()
        elif isinstance(content, str):
            path.symlink_to(content)
        else:
            path.write_bytes(content[0])
            os.utime(path, ns=(content[1], content[1]))

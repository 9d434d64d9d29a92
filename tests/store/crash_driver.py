"""Fail each write, fsync, link and rename of a rebuild in turn. Run by test_crashes.py, in a process of its own."""

import errno
import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

from molecule_assets import open_release
from molecule_assets.release.verify import verify_release
from tests.support import Site

CALLS = ("write", "fsync", "rename", "link", "symlink")


def in_child(work):
    """This process only forks and copies, so it has no library threads for a child to miss."""
    if (pid := os.fork()) == 0:
        try:
            os._exit(work() or 0)
        except BaseException:  # noqa: BLE001 - shown, then reported through the exit status
            sys.excepthook(*sys.exc_info())
            os._exit(99)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def build_failing_at(site, victim, how):
    counter = itertools.count()

    def failing(name, real):
        def call(*arguments):
            if how != "kill" and name == "rename" and Path(arguments[1]).parent.name == "drafts":
                return real(*arguments)  # a removal, which has another way on a full disk
            number = next(counter)
            if number == victim and name == "write":
                real(arguments[0], arguments[1][: len(arguments[1]) // 2])
            if number == victim and how == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if number >= victim:  # a full disk stays full
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments)

        return call

    for name in CALLS:
        setattr(os, name, failing(name, getattr(os, name)))
    try:
        site.build()
    except OSError as error:
        assert error.errno == errno.ENOSPC
        return 1
    assert next(counter) <= victim, "a failed write went unnoticed"


def check_and_rebuild(site, old, clean):
    with open_release(site.root) as release:
        assert release.id in (old, clean.current.name)
        assert verify_release(release) == []
    site.build()
    assert site.files() == clean.files()
    assert not list((site.root / "build/drafts").iterdir())


def main(prepared, clean, how, first, step):
    os.fsync = lambda descriptor: None  # it can still be made to fail, and no page is lost when only a process dies
    old, trial = Site(prepared).current.name, prepared.with_name("trial")
    for victim in itertools.count(first, step):
        shutil.rmtree(trial, ignore_errors=True)
        site = Site(shutil.copytree(prepared, trial, symlinks=True))
        status = in_child(lambda: build_failing_at(site, victim, how))  # noqa: B023
        assert status in (0, -signal.SIGKILL if how == "kill" else 1), f"call {victim}"
        assert in_child(lambda: check_and_rebuild(site, old, Site(clean))) == 0, f"call {victim}"  # noqa: B023
        if status == 0:
            return print(victim)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]), int(sys.argv[5]))

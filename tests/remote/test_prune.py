"""`gc --at`, alone and beside a pull or a push."""

import itertools
import json
import threading
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from molecule_assets import MoleculeError, open_release
from molecule_assets.release.verify import verify_release
from molecule_assets.remote import leases, transfer
from molecule_assets.remote.bucket import Bucket
from molecule_assets.remote.prune import prune
from molecule_assets.remote.releases import RemoteReleases
from molecule_assets.remote.transfer import pull, push
from molecule_assets.store.digests import digest_bytes
from tests.remote.clouds import WritableAzure, WritableGoogle
from tests.remote.conftest import SECRET
from tests.support import ONE_DOMAIN, REPOSITORY, Notices, Site, sentences, wait_for

pytestmark = pytest.mark.slow
A_LEASE = "0123456789abcdef" * 2


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    """Three releases that share their tokenizer, oldest first."""
    site = Site(tmp_path_factory.mktemp("three"))
    site.recipe(f"{ONE_DOMAIN}[tokenizer]\nvocab_size = 300")
    built = []
    for seed in range(3):
        site.write("data/raw/math/a.jsonl", sentences(9, seed))
        built.append(site.build())
    return built


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(leases, "POLL_SECONDS", 0.05)


@pytest.fixture(params=["bucket", "folder"])
def place(request, tmp_path):
    return f"{request.getfixturevalue('s3').url}/发布 1" if request.param == "bucket" else str(tmp_path / "shared")


def push_all(releases, place):
    for release in releases:
        push(release, place, Notices())


def gc(place, keep=1, notices=None):
    return prune(place, keep, (Notices() if notices is None else notices).notice)


def pulled(origin, folder, wanted=None):
    pull(origin, folder, Notices(), wanted, with_records=True)
    with open_release(folder) as release:
        assert verify_release(release) == []
        return release.id


def keys_of(*releases):
    """What a bucket that has just these releases holds."""
    files = {f"files/{file['xxh128']}" for release in releases for file in release.manifest["files"].values()}
    return {"current.json", *files, *(f"releases/{release.id}/manifest.json" for release in releases)}


def was_written_to(s3):
    return any(kind.startswith(("put", "delete")) for kind, _ in s3.proxy.seen)


def files_in(folder):
    paths = [path for path in Path(folder).rglob("*") if path.is_file() and path.name != "lock"]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def before_first(monkeypatch, holder, name, action):
    """Run `action` once, just before the first call of a method, which waits for it in every thread."""
    real, lock, pending = getattr(holder, name), threading.RLock(), [action]

    def call(*arguments):
        with lock:
            if pending:
                pending.pop()()
        return real(*arguments)

    monkeypatch.setattr(holder, name, call)


def test_it_keeps_the_current_release_and_the_last_pushed(releases, place, cli, tmp_path, monkeypatch):
    first, second, third = releases
    monkeypatch.chdir(tmp_path)  # which is no project
    push_all([first, second], place)
    for release in (first, third):
        time.sleep(1.05 if "://" in place else 0)  # S3 tells times to the second
        push(release, place, Notices())
    assert "0 releases" in cli("gc", "--at", place)
    assert f"Would remove release {second.id}." in cli("gc", "--at", place, "--keep", 2, "--dry-run")
    assert pulled(place, tmp_path / "a", second.id) == second.id
    Site(tmp_path).recipe("[store]\nkeep_releases = 2")
    assert cli("gc", "--at", place).startswith(f"Removed release {second.id}.\nFreed ")
    assert pulled(place, tmp_path / "b", first.id) == first.id and pulled(place, tmp_path / "c") == third.id
    before = files_in(tmp_path / "c")
    assert "no release" in cli("pull", tmp_path / "c", "--from", place, "--release", second.id, status=1)
    assert files_in(tmp_path / "c") == before


def test_it_touches_nothing_else_in_a_bucket(releases, s3):
    old, new, _ = releases
    for url in (s3.url, f"{s3.url}/files/inner", f"{s3.url}/releases/inner"):
        push_all([old, new], url)
    for key in ("notes.txt", "files/a.txt", f"files2/{A_LEASE}", f"releases/{old.id}/notes.txt", "leases/flat.pdf"):
        s3.put(key, "theirs")
    theirs = s3.contents().keys() - keys_of(old, new)
    s3.put(f"files/{A_LEASE}", "from a push that was killed")
    before = s3.contents()
    s3.proxy.seen.clear()
    foretold = prune(s3.url, 1, print, dry_run=True)
    assert not was_written_to(s3)
    assert gc(s3.url) == foretold and s3.contents().keys() == theirs | keys_of(new)
    assert foretold.bytes == sum(map(len, before.values())) - sum(map(len, s3.contents().values()))


def test_a_folder_keeps_what_is_pinned_open_cached_or_not_ours(releases, cli, tmp_path):
    folder = Site(tmp_path / "shared")
    push_all(releases, str(folder.root))
    kept = [folder.write(name, "x") for name in ("build/releases/notes.txt", f"build/objects/{A_LEASE}/a")]
    leftover = folder.write(f"build/incoming/{A_LEASE}", "from a push that was killed")
    cli("pin", folder.root, "--release", releases[0].id)
    with open_release(folder.root, releases[1].id):
        said = cli("gc", "--at", folder.root, "--keep", 1)
    assert f"{releases[0].id}: it is pinned" in said and f"{releases[1].id}: a reader has it open" in said
    assert "Removed" not in said and all(path.exists() for path in kept) and not leftover.exists()


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_it_serves_google_and_azure(releases, scheme, monkeypatch, tmp_path):
    with WritableGoogle() if scheme == "gs" else WritableAzure() as server:
        monkeypatch.setenv("GOOGLE_BASE_URL", server.url)
        monkeypatch.setenv("GOOGLE_BEARER_TOKEN", SECRET)
        monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", server.url)
        monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "account")
        monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", b64encode(SECRET.encode()).decode())
        url = f"{scheme}://bucket"
        push_all(releases, url)
        assert len(gc(url).releases) == 2 and server.objects.keys() == keys_of(releases[2])
        assert pulled(url, tmp_path / "far") == releases[2].id
        Bucket(scheme, "bucket").delete(f"{url}/files/{A_LEASE}")  # as when another gc was first


def test_a_place_that_was_not_pushed_to_is_left_alone(s3, web, cli, tmp_path):
    s3.put(f"files/{A_LEASE}", "theirs")
    Site(tmp_path / "mount").write("current.json", "{}")
    for place, cause in (
        (s3.url, "has no current.json"),
        (f"{s3.url}-not", "no such bucket"),
        (f"{web.url}/r", "cannot be written to"),
        (tmp_path / "absent", "nothing was pushed there"),
        (tmp_path / "mount", "the bucket's own URL"),
        ("s3:/a", "two slashes"),
        ("", "is empty"),
    ):
        assert cause in cli("gc", "--at", place, "--keep", 1, status=1)
    assert not was_written_to(s3) and not (tmp_path / "absent").exists()


def faults_in_manifests(releases):
    """Each as a release's id, what to write as its manifest, and the message that is expected."""
    later = json.dumps(releases[0].manifest | {"format_version": 99}).encode()
    yield releases[0].id, b"{", "is damaged"
    yield releases[2].id, releases[2].manifest_bytes[:-9], "is damaged"
    yield releases[0].id, releases[1].manifest_bytes, "is damaged"
    yield digest_bytes(later)[:16], later, "format_version 99"


def test_damage_or_a_later_format_in_a_bucket_stops_it(releases, s3):
    push_all(releases, s3.url)
    whole = s3.contents()
    faults = [(f"releases/{name}/manifest.json", data, cause) for name, data, cause in faults_in_manifests(releases)]
    faults += [
        ("current.json", b"{", "is damaged"),
        ("current.json", b'{"format_version": 99}', "format_version 99"),
        ("current.json", b'{"format_version": 1, "release": "0123456789abcdef"}', "is missing"),
    ]
    for key, data, cause in faults:
        s3.put(key, data)
        with pytest.raises(MoleculeError, match=cause):
            gc(s3.url)
        assert s3.contents() == whole | {key: data}
        s3.put(key, whole[key]) if key in whole else s3.delete(key)


def test_damage_or_a_later_format_in_a_folder_stops_it(releases, tmp_path):
    faults = [(f"releases/{name}/manifest.json", data, cause) for name, data, cause in faults_in_manifests(releases)]
    faults += [("store.json", b'{"format_version": 99}', "format_version 99"), ("current", b"", "leads to no release")]
    for number, (name, data, cause) in enumerate(faults):
        folder = Site(tmp_path / str(number))
        push_all(releases, str(folder.root))
        (folder.root / "build" / name).unlink(missing_ok=True)
        folder.write(f"build/{name}", data)
        before = files_in(folder.root)
        with pytest.raises(MoleculeError, match=cause):
            gc(str(folder.root))
        assert files_in(folder.root) == before


def test_no_file_goes_until_every_old_manifest_has(releases, s3):
    push_all(releases, s3.url)
    before = s3.contents()
    answer = s3.proxy.answer

    def refuse_one_manifest(request):
        if request.command == "DELETE" and releases[0].id in request.path:
            time.sleep(0.3)
            return request.send(403)
        answer(request)

    s3.proxy.answer = refuse_one_manifest
    with pytest.raises(MoleculeError, match="HTTP 403"):
        gc(s3.url)
    assert {key for key in before if key.startswith("files/")} <= s3.contents().keys()


def test_a_gc_that_is_killed_at_any_point_leaves_every_listed_release_whole(releases, place, tmp_path):
    for count in itertools.count(1):
        own = f"{place}-{count}"
        push_all(releases, own)
        arguments = ("-m", "tests.remote.killed_copy", count, "gc", "--at", own, "--keep", 1)
        process = Site(tmp_path).start("python", *arguments, cwd=REPOSITORY)
        if process.communicate() and process.returncode == 0:
            break
        assert process.returncode == -9
        for release in releases:
            try:
                pulled(own, tmp_path / f"far-{count}-{release.id}", release.id)
            except MoleculeError as error:
                assert "no release" in str(error) and release is not releases[2]
        gc(own)
        assert prune(own, 1, print, dry_run=True).bytes == 0
    assert count > 2


@pytest.mark.parametrize("moment", ["manifest", "copy_out"])
@pytest.mark.parametrize("hides_absence", [False, True])
def test_a_pull_whose_release_is_replaced_and_pruned_goes_on_with_the_new_one(
    releases, s3, tmp_path, monkeypatch, moment, hides_absence
):
    old, new, _ = releases
    push(old, s3.url, Notices())

    def replace_and_prune():
        push(new, s3.url, Notices())
        gc(s3.url)
        if hides_absence:  # as S3 does from keys that may not list
            answer, there = s3.proxy.answer, tuple(keys_of(new))
            s3.proxy.answer = lambda request: answer(request) if request.path.endswith(there) else request.send(403)

    before_first(monkeypatch, RemoteReleases, moment, replace_and_prune)
    assert pulled(s3.url, tmp_path / "far") == new.id and not (tmp_path / "far/build/incoming").exists()


def test_a_pull_of_a_named_release_that_is_pruned_meanwhile_changes_nothing(releases, s3, tmp_path, monkeypatch):
    old, new, _ = releases
    push_all([old, new], s3.url)
    pulled(s3.url, tmp_path / "far")
    before = files_in(tmp_path / "far")
    before_first(monkeypatch, RemoteReleases, "copy_out", lambda: gc(s3.url))
    with pytest.raises(MoleculeError, match=f"gc removed release {old.id} while"):
        pulled(s3.url, tmp_path / "far", old.id)
    assert files_in(tmp_path / "far") == before


def test_a_pull_from_a_folder_keeps_its_release_from_gc(releases, tmp_path, monkeypatch):
    old, new, _ = releases
    shared = str(tmp_path / "shared")
    push(old, shared, Notices())

    def replace_and_prune():
        push(new, shared, Notices())
        assert gc(shared).in_use == [old.id]

    before_first(monkeypatch, transfer, "_files_of_releases", replace_and_prune)
    assert pulled(shared, tmp_path / "far") == old.id


def test_gc_waits_for_a_push_that_has_not_written_its_manifest(releases, s3, tmp_path, monkeypatch):
    """The push has skipped the files of `old`, which gc would take, and uploaded others that no manifest names."""
    old, current, _ = releases
    push_all([old, current], s3.url)
    s3.delete(f"files/{old.contents.files['math.bin'].xxh128}")
    monkeypatch.setattr(leases, "LEASE_SECONDS", 3)
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.1)
    notices, started = Notices(), []
    with ThreadPoolExecutor() as threads:

        def start_gc():
            started.append(threads.submit(gc, s3.url, 1, notices))
            time.sleep(4.2)  # longer than a lease lasts without renewal
            assert not started[0].done()

        before_first(monkeypatch, RemoteReleases, "make_current", start_gc)
        push(old, s3.url, Notices())
        assert started[0].result().releases == [current.id] and "Waiting for a push" in notices[0]
    assert pulled(s3.url, tmp_path / "far") == old.id and s3.contents().keys() == keys_of(old)


def test_a_push_waits_for_a_gc_that_has_chosen_its_files(releases, s3, tmp_path, monkeypatch):
    old, current, _ = releases
    push_all([old, current], s3.url)
    notices, started = Notices(), []
    with ThreadPoolExecutor() as threads:

        def start_push():
            started.append(threads.submit(push, old, s3.url, notices))
            wait_for(lambda: notices or started[0].done())

        before_first(monkeypatch, RemoteReleases, "newest_first", start_push)
        assert gc(s3.url).releases == [old.id]
        assert started[0].result().files and "Waiting for a gc" in notices[0]
    assert pulled(s3.url, tmp_path / "far") == old.id


def test_a_push_that_sleeps_past_its_lease_sends_again_what_gc_took(releases, s3, tmp_path, monkeypatch):
    old, new, _ = releases
    push(old, s3.url, Notices())

    def prune_once_it_has_expired():
        monkeypatch.setattr(leases, "LEASE_SECONDS", 3)
        monkeypatch.setattr(leases, "RENEW_SECONDS", 0.1)  # for later leases: the push's is still in its first wait
        gc(s3.url)

    before_first(monkeypatch, RemoteReleases, "make_current", prune_once_it_has_expired)
    push(new, s3.url, notices := Notices())
    assert "held up" in notices[0] and pulled(s3.url, tmp_path / "far") == new.id


def test_a_gc_that_sleeps_past_its_lease_deletes_nothing(releases, s3, monkeypatch):
    push_all(releases[:2], s3.url)
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1)
    before_first(monkeypatch, RemoteReleases, "sizes", lambda: time.sleep(0.6))
    with pytest.raises(MoleculeError, match="lease was not renewed"):
        gc(s3.url)
    assert keys_of(*releases[:2]) <= s3.contents().keys()


def test_the_leases_of_killed_commands_expire_and_are_removed(releases, s3, monkeypatch):
    push(releases[0], s3.url, Notices())
    monkeypatch.setattr(leases, "LEASE_SECONDS", 3)
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.1)
    for holder in ("gc", "push"):
        s3.put(f"leases/{holder}-{A_LEASE}", "")
    push(releases[1], s3.url, Notices())
    gc(s3.url)
    assert s3.contents().keys() == keys_of(releases[1])


def test_keys_that_may_not_delete_can_still_push(releases, s3, tmp_path):
    s3.proxy.fail("delete lease", 403, 1000)
    push_all(releases[:2], s3.url)
    assert pulled(s3.url, tmp_path / "far") == releases[1].id

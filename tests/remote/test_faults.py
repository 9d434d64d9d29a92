"""Each kind of request is broken in each way: once, which a build must get over, and for good, which must stop it."""

import itertools
import zlib

import pytest

from molecule_assets import MoleculeError, build, open_release
from molecule_assets.remote.service import TIMEOUT_VARIABLE
from tests.remote.conftest import SECRET
from tests.support import ONE_DOMAIN, jsonl, sentences

FAULTS = ("refuse", "cut", "stall", 503, 403, "page")
KINDS = {
    "s3": ("head", "list", "later page", "get"),
    "hub": ("revision", "list", "later page", "get"),
    "web": ("head", "get"),
}
QUICK = [("s3", "get", "cut"), ("s3", "later page", "page"), ("hub", "later page", "cut"), ("web", "get", 503)]
EVERY = [
    pytest.param(service, kind, how, marks=[] if (service, kind, how) in QUICK else [pytest.mark.slow])
    for service, kinds in KINDS.items()
    for kind in kinds
    for how in FAULTS
]


def publish(service, server, site, seed):
    """Three files, in a version of their own for each seed. Returns their texts."""
    files = {f"d/{n}.jsonl": jsonl(sentences(20, seed + n)).encode() for n in range(3)}
    if service == "s3":
        for name, data in files.items():
            server.put(name, data)
        urls = [f"{server.url}/d"]
    elif service == "hub":
        server.commit(files)
        urls = ["hf://datasets/owner/name/d"]
    else:
        server.files = {f"/{name}": data for name, data in files.items()}
        urls = [f"{server.proxy.url}/{name}" for name in files]
    site.recipe(f"{ONE_DOMAIN}raw = {urls}")
    return [text for n in range(3) for text in sentences(20, seed + n)]


@pytest.mark.parametrize(("service", "kind", "how"), EVERY)
def test_a_build_recovers_or_stops_and_never_releases_less(site, request, monkeypatch, service, kind, how):
    server = request.getfixturevalue(service)
    texts = publish(service, server, site, 0)
    site.build()
    monkeypatch.setenv(TIMEOUT_VARIABLE, "2")
    for seed, times in ((10, 1), (20, 1000)):
        new = publish(service, server, site, seed)
        server.proxy.seen.clear()
        server.proxy.fail(kind, how, times)
        try:
            site.build()
            texts = new
        except MoleculeError as error:
            assert times > 1 or how in (403, "page"), error
            assert "://" in str(error) and SECRET not in str(error) and len(str(error)) < 300
        assert site.texts() == texts and server.proxy.count(kind)
    server.proxy.fault = lambda kind: None
    site.build()
    assert site.texts() == new


@pytest.mark.parametrize("service", ["s3", "web"])
def test_a_file_that_changes_during_its_download_is_not_mixed(site, request, service):
    server, changes = request.getfixturevalue(service), iter(range(2))
    write = server.put if service == "s3" else lambda name, data: server.files.update({f"/{name}": data})
    old, new = (jsonl([word * 1000] * 1500).encode() for word in ("a", "b"))
    write("a.jsonl", old)

    def fault(kind):
        if kind == "get" and (step := next(changes, None)) is not None:
            return write("a.jsonl", new) if step else "cut"

    server.proxy.fault = fault
    site.recipe(f'{ONE_DOMAIN}raw = "{server.url if service == "s3" else server.proxy.url}/a.jsonl"')
    site.build()
    assert site.texts() == ["b" * 1000]


def test_a_cut_download_goes_on_where_a_server_knows_no_ranges(site, web):
    web.files["/a.jsonl"], web.knows_ranges = jsonl(texts := sentences(300, words=2000)).encode(), False
    web.proxy.fail("get", "cut", 1)
    site.recipe(f'{ONE_DOMAIN}raw = "{web.proxy.url}/a.jsonl"\n[tokenizer]\nvocab_size = 280')
    site.build()
    assert site.texts() == texts


@pytest.mark.slow
def test_a_listing_that_stops_at_its_first_page_is_not_believed(site, s3):
    for n in range(1003):
        s3.put(f"d/{n:04}.txt", str(n))
    site.recipe(f'{ONE_DOMAIN}raw = "{s3.url}/d"')
    s3.proxy.fail("later page", "page", 1)
    assert site.build().domain("math").kept == 1003
    s3.proxy.fail("later page", "page", 1000)
    with pytest.raises(MoleculeError, match="listing was cut short"):
        site.build()
    assert open_release(site.root).domain("math").kept == 1003


def test_what_arrived_before_a_failure_is_kept(site, s3):
    for n in range(30):
        s3.put(f"d/{n:02}.txt", str(n))
    site.recipe(f'{ONE_DOMAIN}raw = "{s3.url}/d"')
    s3.proxy.fault = lambda kind: 403 if s3.proxy.count("get") > 25 else None
    with pytest.raises(MoleculeError, match="HTTP 403"):
        site.build()
    kept = len(list(site.root.glob("build/remote/s3/*/d/*")))
    s3.proxy.fault = lambda kind: None
    s3.proxy.seen.clear()
    assert site.build().domain("math").kept == 30 and kept > 10 and s3.proxy.count("get") <= 30 - kept + 8


@pytest.mark.parametrize("was_built", [False, True])
def test_a_hub_listing_that_names_no_next_page_is_not_believed(site, hub, was_built):
    publish("hub", hub, site, 0)
    if was_built:
        site.build()
    hub.links_pages, hub.names_siblings = False, not was_built
    with pytest.raises(MoleculeError, match="listing was cut short"):
        site.build()


def test_a_body_with_no_length_must_come_the_same_twice(site, web):
    web.files["/a.jsonl"] = jsonl(texts := sentences(20)).encode()
    web.shares_sent = itertools.chain([0.5], itertools.repeat(1))
    site.recipe(f'{ONE_DOMAIN}raw = "{web.url}/a.jsonl"')
    site.build()
    assert site.texts() == texts


@pytest.mark.parametrize(
    ("service", "headers"),
    [
        ("web", {"Content-Length": 0}),
        ("web", {"Content-Length": 20}),
        ("web", {"Etag": '"of the answer to HEAD"'}),
        ("s3", {"Content-Length": 0}),
    ],
)
def test_a_file_is_what_get_gives_whatever_head_says(site, request, service, headers):
    server = request.getfixturevalue(service)
    publish(service, server, site, 0)
    if service == "s3":
        site.recipe(f"{ONE_DOMAIN}raw = {[f'{server.url}/d/{n}.jsonl' for n in range(3)]}")
    recipe = (site.root / "molecule.toml").read_text()
    site.build()
    texts, server.proxy.head_headers = publish(service, server, site, 10), headers
    site.recipe(recipe)
    site.build()
    assert site.texts() == texts


def test_an_empty_copy_is_replaced_though_its_etag_is_the_same(site, web):
    web.files, web.etag = {"/a.txt": b"", "/b.txt": b"second"}, '"the same"'
    site.recipe(f'{ONE_DOMAIN}raw = ["{web.url}/a.txt", "{web.url}/b.txt"]')
    site.build()
    assert site.texts() == ["second"]
    web.files["/a.txt"] = b"first"
    site.build()
    assert site.texts() == ["first", "second"]


def test_a_page_for_signing_in_does_not_replace_a_file(site, web):
    web.files["/book.txt"], web.content_type = b"A server may call any file a page.", "text/html"
    site.recipe(f'{ONE_DOMAIN}raw = "{web.url}/book.txt"')
    site.build()
    web.files["/book.txt"] = b"\n<!DOCTYPE html><html><body>Please sign in</body></html>"
    with pytest.raises(MoleculeError, match=r"book\.txt: the server sent a web page instead"):
        site.build()


def test_a_redirect_to_a_page_for_signing_in_is_refused_whatever_the_source_s_name(site, web):
    page = b"<html><body><p>Members sign in here.</p><input name=word type='password'></body></html>"
    web.files, web.content_type, web.moved = {"/login": page}, "text/html", {"/download": "/login"}
    site.recipe(f'{ONE_DOMAIN}raw = "{web.url}/download"')
    with pytest.raises(MoleculeError, match="download: the server sent a web page instead"):
        site.build()
    site.recipe(f'{ONE_DOMAIN}raw = "{web.url}/login"')
    site.build()
    assert "Members sign in here." in site.texts()[0]


def test_a_body_in_an_encoding_that_no_reader_knows_is_refused(site, s3):
    s3.client.put_object(Bucket=s3.name, Key="a.txt", Body=zlib.compress(b"text"), ContentEncoding="deflate")
    site.recipe(f'{ONE_DOMAIN}raw = "{s3.url}/a.txt"')
    with pytest.raises(MoleculeError, match="Content-Encoding: deflate"):
        site.build()


def test_a_run_waits_out_an_outage_only_once(site, s3):
    s3.proxy.fault = lambda kind: 403
    site.recipe(f'{ONE_DOMAIN}raw = "{s3.url}/a.txt"')
    with pytest.raises(MoleculeError, match="HTTP 403"):
        build(site.root, workers=1)
    assert len(s3.proxy.seen) == 1

import io
import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from molecule_assets import MoleculeError
from molecule_assets.remote.transfer import pull, push
from tests.remote.clouds import DOMAIN, Google, Regions, error
from tests.remote.conftest import SECRET, Bucket
from tests.speech.clips import COUNTING_CODEC, save
from tests.support import ONE_DOMAIN, Notices, jsonl


@pytest.fixture
def regions(site, s3, moto, monkeypatch):
    """A recipe that reads a file from a bucket in one region, and a prefix from a bucket in another."""
    with Regions(moto) as server:
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("HTTP_PROXY", server.url)
        server.far = far = Bucket(moto, None)
        server.regions = {s3.name: "us-east-1", far.name: "eu-west-2"}
        s3.put("a.txt", "near")
        far.put("d/b.txt", "far")
        site.recipe(f'{ONE_DOMAIN}raw = ["{s3.url}/a.txt", "{far.url}/d"]')
        yield server


@pytest.mark.parametrize(
    ("variable", "endpoint", "is_virtual"),
    [
        ("AWS_ENDPOINT_URL", None, False),
        ("AWS_ENDPOINT_URL", f"http://s3.us-east-1.{DOMAIN}", False),
        ("AWS_ENDPOINT_URL", f"http://oss-us-east-1.{DOMAIN}", True),
        ("AWS_ENDPOINT_URL_S3", f"http://oss-us-east-1.{DOMAIN}", True),
    ],
)
def test_each_bucket_is_found_in_its_region_and_style(
    site, regions, monkeypatch, tmp_path, variable, endpoint, is_virtual
):
    regions.is_virtual = is_virtual
    monkeypatch.setenv(variable, endpoint or regions.url)
    release = site.build()
    assert sorted(site.texts()) == ["far", "near"]
    push(release, f"{regions.far.url}/releases", Notices())
    assert json.loads(regions.far.get("releases/current.json"))["release"] == release.id
    assert (
        pull(f"{regions.far.url}/releases", tmp_path / "copy", Notices(), None, with_records=True).release == release.id
    )


@pytest.mark.parametrize(
    ("endpoint", "changes", "message"),
    [
        ("s3.us-east-1", {"tells_region": False}, "in a region that this endpoint does not serve"),
        ("oss-us-east-1", {"is_virtual": True, "domain_named": "other.localhost"}, "served at oss-eu-west-2.other"),
    ],
)
def test_an_address_that_cannot_be_followed_is_not_blamed_on_the_keys(
    site, regions, monkeypatch, endpoint, changes, message
):
    vars(regions).update(changes)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{endpoint}.{DOMAIN}")
    with pytest.raises(MoleculeError, match=message) as raised:
        site.build()
    assert "AWS_ACCESS_KEY_ID" not in str(raised.value)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("PathStyleDomainForbidden", "wants the bucket's name in the host"),
        ("RequestTimeTooSkewed", "clock is too far"),
        ("InvalidObjectState", "it is archived"),
        ("AccountProblem", "It says AccountProblem. Look that up"),
        ("SignatureDoesNotMatch", "It says SignatureDoesNotMatch. Check AWS_ACCESS_KEY_ID"),
    ],
)
def test_the_keys_are_blamed_only_for_a_refusal_that_is_about_them(site, s3, code, message):
    s3.proxy.answer = lambda request: request.send(403, error(code))
    site.recipe(f'{ONE_DOMAIN}raw = "{s3.url}/*.txt"')
    with pytest.raises(MoleculeError, match=message):
        site.build()


def test_a_failure_to_learn_the_region_does_not_hide_the_refusal(site, s3):
    def answer(request):
        request.close_connection = True
        if request.command != "HEAD":
            request.send(400, error("ExpiredToken"))

    s3.proxy.answer = answer
    site.recipe(f'{ONE_DOMAIN}raw = "{s3.url}/*.txt"')
    with pytest.raises(MoleculeError, match="It says ExpiredToken"):
        site.build()


@pytest.fixture
def google(monkeypatch):
    with Google(SECRET) as server:
        monkeypatch.setenv("GOOGLE_BASE_URL", server.url)
        monkeypatch.setenv("GOOGLE_BEARER_TOKEN", SECRET)
        yield server


def test_objects_that_google_stores_gzip_encoded_are_read(site, google):
    pq.write_table(pa.table({"text": ["three"]}), table := io.BytesIO())
    google.files = {"a.txt": b"one", "d/b.jsonl": jsonl(["two"]).encode(), "d/c.parquet": table.getvalue()}
    site.recipe(f'{ONE_DOMAIN}raw = ["gs://bucket/a.txt", "gs://bucket/d"]')
    site.build()
    assert site.texts() == ["one", "two", "three"]


@pytest.mark.parametrize("path", ["a.txt", "*.txt"])
def test_one_that_comes_with_no_length_is_said_to_be_gzip_encoded(site, google, path):
    google.files, google.gives_length = {"a.txt": b"one"}, False
    site.recipe(f'{ONE_DOMAIN}raw = "gs://bucket/{path}"')
    with pytest.raises(MoleculeError, match=r"stored gzip-encoded.*--clear-content-encoding gs://bucket/a\.txt"):
        site.build()


def test_gzip_encoded_audio_stops_the_build_and_is_not_dropped(site, google):
    audio = save(site, "1.wav", np.arange(16000, dtype=np.int16)).read_bytes()
    google.files = {"c/1.wav": audio, "c/rows.jsonl": jsonl([{"audio": "1.wav", "text": "一"}]).encode()}
    site.write("my_codec.py", COUNTING_CODEC)
    site.recipe(f'{ONE_DOMAIN}speech = "gs://bucket/c"\n[speech]\ncodec = "my_codec:Counting"')
    with pytest.raises(MoleculeError, match=r"1\.wav: it comes with Content-Encoding: gzip"):
        site.build()

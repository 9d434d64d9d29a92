import gzip
import json
import shutil

import dagster as dg
import numpy as np
import pytest

from molecule_assets import MoleculeError, open_release
from molecule_assets.inspection.trace import trace_line
from molecule_assets.remote import credentials
from tests.defs.ticker import Ticker
from tests.remote.conftest import SECRET
from tests.speech.clips import COUNTING_CODEC, MANIFEST, save
from tests.support import ONE_DOMAIN, SHAPES, Site, jsonl, plain_bytes, sentences
from tests.support import hub as reachable


def use(site, kind, *entries, more=""):
    site.recipe(
        f"{ONE_DOMAIN}{kind} = [{', '.join(one if one[0] == '{' else json.dumps(one) for one in entries)}]\n{more}"
    )


def versions(site):
    return json.loads((site.current / "versions.json").read_text())


def copies(site):
    return sorted(path.name for path in site.root.glob("build/remote/*/**/*") if path.is_file())


@pytest.mark.parametrize("count", [20, pytest.param(1100, marks=pytest.mark.slow)])
def test_a_bucket_gives_the_same_tokens_as_local_copies_and_is_fetched_once(site, s3, tmp_path, count):
    local = Site(tmp_path / "local")
    files = {f"raw/第 {n % 7} 卷/文 {n}+50%#[a].txt": text.encode() for n, text in enumerate(sentences(count))}
    files |= {
        "raw/z.jsonl.gz": gzip.compress(jsonl(sentences(9, 1)).encode()),
        "eval/b.jsonl": jsonl(sentences(1, 1, 30)).encode(),
    }
    files |= {"t/a.jsonl": (SHAPES / "alpaca.jsonl").read_bytes(), "raw/.cache/x.txt": b"hidden", "raw2/a.txt": b"no"}
    for name, data in files.items():
        s3.put(name, data)
        local.write(name, data)
    s3.put("raw/", b"")
    recipe = 'benchmarks = "{0}eval"\n[domains.math]\nraw = "{0}raw/"\nteacher = "{0}t/*.jsonl"\n'
    site.recipe(recipe.format(f"{s3.url}/"))
    local.recipe(recipe.format(""))
    release, _ = site.build(), local.build()
    for name, data in local.files().items():
        assert not name.endswith((".bin", ".mask")) or site.files()[name] == data
    assert release.domain("math").read > count and s3.proxy.count("get") == len(files) - 2
    assert versions(site)[f"{s3.url}/eval/b.jsonl"] == s3.client.head_object(Bucket=s3.name, Key="eval/b.jsonl")[
        "ETag"
    ].strip('"')
    assert trace_line(release, f"{s3.url}/raw/z.jsonl.gz", 2)[0].text == sentences(9, 1)[1]
    s3.proxy.seen.clear()
    assert site.build().id == release.id and site.rebuilt() == [] and s3.proxy.count("get") == 0


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ('"URL/a/1.txt"', "1"),
        ('"URL/a/*.txt"', "12"),
        ('"URL/a/**/[13].txt"', "13"),
        ('"URL/*/b"', "3"),
        ('"URL"', "1234"),
        ('{ path = "URL/a", exclude = ["b", "2.*"] }', "1"),
    ],
)
def test_a_file_a_prefix_or_a_glob(site, s3, entry, expected):
    for name in ("a/1.txt", "a/2.txt", "a/b/3.txt", "ab/4.txt"):
        s3.put(name, name[-5])
    site.recipe(f"{ONE_DOMAIN}raw = [{entry.replace('URL', s3.url)}]")
    site.build()
    assert "".join(site.texts()) == expected and s3.proxy.count("get") == len(expected)


@pytest.mark.slow
def test_changes_reach_a_release_through_the_sensor_at_its_own_rate(site, s3):
    for name in "ab":
        s3.put(f"d/{name}.txt", name)
    use(site, "raw", f"{s3.url}/d", more="[schedule]\nremote_seconds = 3600")
    with dg.instance_for_test() as instance:
        ticker = Ticker(site, instance)
        assert ticker.run(ticker.tick()).success and site.texts() == ["a", "b"]
        s3.put("d/a.txt", "changed")
        s3.delete("d/b.txt")
        s3.proxy.seen.clear()
        assert "up to date" in ticker.tick() and s3.proxy.seen == []
        use(site, "raw", f"{s3.url}/d", more="[schedule]\nremote_seconds = 0")
        request = ticker.tick()
        assert request.tags["changed"] == f"{s3.url}/d/a.txt, {s3.url}/d/b.txt" and s3.proxy.count("get") == 0
        assert ticker.run(request).success and site.texts() == ["changed"] and copies(site) == ["a.txt"]
        assert "up to date" in ticker.tick()
        s3.proxy.fault = lambda kind: 403
        assert f"{s3.url}/d: the server refused it (HTTP 403)" in ticker.failure(ticker.tick())
        s3.proxy.fault = lambda kind: None
        assert ticker.run(ticker.tick()).success and "up to date" in ticker.tick()


def test_a_damaged_copy_is_fetched_again_and_an_unlisted_one_is_freed(site, s3):
    s3.put("a.txt", "whole")
    use(site, "raw", f"{s3.url}/a.txt")
    site.build()
    site.write(f"build/remote/s3/{s3.name}/a.txt", "wrong")
    site.build()
    assert site.texts() == ["whole"]
    site.recipe(ONE_DOMAIN)
    site.write("data/raw/math/b.txt", "local")
    site.build()
    assert copies(site) == [] and not (site.current / "versions.json").exists()


def test_batch_results_find_their_requests(site, s3):
    for half in ("input", "output"):
        s3.put(f"{half}/1.jsonl", (SHAPES / f"openai_batch_{half}.jsonl").read_bytes())
    use(site, "teacher", f'{{ path = "{s3.url}/output/1.jsonl", requests = "{s3.url}/input/1.jsonl" }}')
    assert site.build().domain("math").ledger("sft").kept > 0


def test_a_hub_source_s_licence_is_that_of_its_card_and_a_pin_keeps_it(site, hub):
    commit, hub.card = hub.commit({"train.jsonl": jsonl(["text"])}), {"license": ["odc-by", "mit"]}
    use(site, "raw", f"hf://datasets/owner/name@{commit}")
    site.build()
    hub.card = None
    assert site.build().manifest["credits"][0]["licenses"] == ["odc-by", "mit"]
    assert 'license: ["mit", "odc-by"]' in (site.current / "README.md").read_text()


def test_a_data_set_on_the_hub_is_read_at_one_commit_and_a_pin_needs_no_network(site, hub):
    files = {f"data/train-{n}.jsonl": jsonl([f"text {n}"]) for n in range(5)} | {"README.md": "About"}
    first, hub.token = hub.commit(files), SECRET
    use(site, "raw", "hf://datasets/owner/name")
    site.build()
    assert site.texts() == [f"text {n}" for n in range(5)] and set(versions(site).values()) == {first}
    second = hub.commit(files | {"data/train-0.jsonl": jsonl(["new"])})
    hub.proxy.seen.clear()
    use(site, "raw", f"hf://datasets/owner/name@{second}/data/*.jsonl")
    release = site.build().id
    assert site.texts()[0] == "new" and hub.proxy.count("get") == 1 and len(copies(site)) == 5
    hub.proxy.seen.clear()
    assert site.build(repair=True).id == release and hub.proxy.seen == []


def test_a_real_repository_s_files(site):
    use(site, "raw", f'{{ path = "hf://{reachable("openai-community/gpt2")}/merges.txt", split = "line", limit = 9 }}')
    release = site.build()
    assert release.domain("math").read == 50_001 and len(*versions(site).values()) == 40


def test_a_signed_url_is_written_nowhere_and_signing_it_again_fetches_nothing(site, web):
    web.files["/a b.jsonl"], web.signature = jsonl([{"text": "one", "unread": "a long note " * 9}]).encode(), SECRET
    url, ids = web.proxy.url.replace("//", f"//user:{SECRET}@") + "/a%20b.jsonl", set()
    for expires in (1, 2):
        use(site, "raw", f"{url}?X-Amz-Expires={expires}&X-Amz-Signature={SECRET}")
        printed = site.run("molecule-assets", "build")
        ids.add(open_release(site.root).id)
    assert site.texts() == ["one"] and len(ids) == 1 and list(versions(site)) == [f"{web.proxy.url}/a%20b.jsonl"]
    assert web.proxy.count("get") == 4  # the first build looks, reads and looks again, and the second only looks
    web.signature = "another"
    printed += site.run("molecule-assets", "build", status=1)
    assert "HTTP 403" in printed and "ignore = " in printed and SECRET not in printed
    assert not [
        path for path in site.root.glob("build/**/*") if path.is_file() and SECRET.encode() in plain_bytes(path)
    ]


def test_a_file_with_no_version_is_fetched_for_every_build(site, web):
    web.has_etags = False
    use(site, "raw", f"{web.url}/a.txt")
    for text in ("one", "two"):
        web.files["/a.txt"] = text.encode()
        site.build()
        assert site.texts() == [text]


@pytest.mark.parametrize("entry", ["corpus", "corpus/lists/rows.jsonl", None])
def test_speech_in_a_bucket(site, s3, web, entry):
    audio = [save(site, f"{n}.wav", np.arange(16000 * n, dtype=np.int16)) for n in (1, 2)]
    for path in audio:
        s3.put(f"corpus/wav/{path.name}", plain_bytes(path))
    start = "wav" if entry else f"{s3.url}/corpus/wav"
    rows = [{"audio": f"{start}/{n}.wav", "text": "一二三"} for n in (1, 2, 3)]
    if entry:
        s3.put("corpus/lists/rows.jsonl", jsonl([*rows, {"audio": f"{web.proxy.url}/1.wav", "text": "四"}]))
    else:
        site.write(MANIFEST, rows)
    site.write("my_codec.py", COUNTING_CODEC)
    site.recipe(
        ONE_DOMAIN + (f'speech = "{s3.url}/{entry}"' if entry else "") + '\n[speech]\ncodec = "my_codec:Counting"'
    )
    assert site.build().domain("math").speech_seconds == 3 and web.proxy.seen == []
    assert f"{s3.url}/corpus/wav/2.wav" in versions(site)
    s3.put("corpus/wav/3.wav", save(site, "3.wav", np.arange(30400, dtype=np.int16)).read_bytes())
    s3.delete("corpus/wav/1.wav")
    s3.proxy.seen.clear()
    assert site.build().domain("math").speech_seconds == pytest.approx(3.9) and s3.proxy.count("get") == 1


def test_a_bucket_s_file_names_may_hold_the_transcripts(site, s3):
    for seconds, word in enumerate(("一", "二"), 1):
        s3.put(f"said/{word}_ann.wav", save(site, "a.wav", np.arange(16000 * seconds, dtype=np.int16)).read_bytes())
    site.write("my_codec.py", COUNTING_CODEC)
    entry = f'{{ path = "{s3.url}/said", pattern = "{{text}}_{{speaker}}" }}'
    use(site, "speech", entry, more='[speech]\ncodec = "my_codec:Counting"')
    assert site.build().domain("math").speech_seconds == 3


def test_a_filtered_row_s_remote_audio_is_not_among_the_versions(site, s3):
    for seconds, speaker in enumerate(("ann", "robert"), 1):
        s3.put(f"wav/{speaker}.wav", save(site, "a.wav", np.arange(16000 * seconds, dtype=np.int16)).read_bytes())
    site.write(
        MANIFEST, [{"audio": f"{s3.url}/wav/{who}.wav", "text": "一二三", "who": who} for who in ("ann", "robert")]
    )
    site.write("my_codec.py", COUNTING_CODEC)
    site.recipe(f'{ONE_DOMAIN}[filter]\nwhere = {{ who = "ann" }}\n[speech]\ncodec = "my_codec:Counting"')
    site.build()
    assert list(versions(site)) == [f"{s3.url}/wav/ann.wav"]
    assert not any(b"robert" in data for data in site.files().values())


@pytest.mark.parametrize("layout", ["rows", "librispeech", "kaldi"])
def test_a_fitted_codec_gives_the_same_codes_for_remote_audio_as_for_local(site, s3, tmp_path, layout):
    local, noise = Site(tmp_path / "local"), np.random.default_rng(0).integers(-9000, 9000, (3, 24000), np.int16)
    files = {f"1/2/1-2-{n}.flac": save(local, f"{n}.flac", noise[n]).read_bytes() for n in range(3)}
    files |= {
        "rows": {"rows.jsonl": jsonl([{"audio": name, "text": name} for name in files])},
        "librispeech": {"1/2/1-2.trans.txt": "".join(f"1-2-{n} WORD {n}\n" for n in range(3))},
        "kaldi": {"wav.scp": "".join(f"{n} 1/2/1-2-{n}.flac\n" for n in range(3)), "text": "0 a\n1 b\n2 c\n"},
    }[layout]
    for name, data in files.items():
        s3.put(f"corpus/{name}", data)
        local.write(f"corpus/{name}", data)
    site.recipe(f'{ONE_DOMAIN}speech = "{s3.url}/corpus"')
    local.recipe(f'{ONE_DOMAIN}speech = "corpus"')
    assert site.build().domain("math").speech_seconds == local.build().domain("math").speech_seconds == 4.5
    ours, theirs = ({n: v for n, v in one.files().items() if n.endswith((".bin", ".npy"))} for one in (site, local))
    assert ours == theirs and any(name.endswith(".npy") for name in ours)


def test_a_remote_manifest_has_its_host_s_password_and_no_reach_into_this_disk(site, web):
    private = save(site, "private.wav", np.arange(16000, dtype=np.int16))
    paths = ["1.wav", str(private), "../" * 5 + str(private.relative_to(site.root))]
    rows = [{"audio": path, "text": f"第{n}句"} for n, path in enumerate(paths)]
    web.files, web.password = {"/c/m.jsonl": jsonl(rows).encode(), "/c/1.wav": private.read_bytes()}, b"me:word"
    site.write("my_codec.py", COUNTING_CODEC)
    url = web.url.replace("//", "//me:word@")
    site.recipe(f'{ONE_DOMAIN}speech = "{url}/c/m.jsonl"\n[speech]\ncodec = "my_codec:Counting"')
    assert site.build().domain("math").speech_seconds == 1
    assert sum(data.count(b"is outside the manifest's bucket") for data in site.files().values()) >= 2


def test_exclude_does_not_match_the_bucket_s_name_and_may_not_leave_nothing(site, s3):
    s3.put("d/a.txt", "kept")
    s3.put("d/b.txt", "left out")
    use(site, "raw", f'{{ path = "{s3.url}/d", exclude = ["b*"] }}')
    site.build()
    assert site.texts() == ["kept"]
    use(site, "raw", f'{{ path = "{s3.url}/d", exclude = ["*.txt"] }}')
    with pytest.raises(MoleculeError, match="hidden or excluded"):
        site.build()


def test_preview_takes_a_url(site, s3):
    s3.put("a.csv", "q,a\n一加一？,二\n")
    use(site, "teacher", f'{{ path = "{s3.url}/*.csv", fields = {{ prompt = "q", response = "a" }} }}')
    assert "⟦二⟧" in site.run("molecule-assets", "preview", f"{s3.url}/a.csv")


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("BUCKET/nothing", 'domains.math.raw: "s3://.*/nothing": it matches no file'),
        ("BUCKET-not/a", "no such bucket"),
        ("BUCKET/odd", "odd/a//b cannot be a file's name"),
        ("BUCKET/../a", r"\.\. as one"),
        (f"s3://key:{SECRET}@bucket/a", "holds a password"),
        ("https://?signed=1", "names no host"),
        ("ftp://example.invalid/a", "ftp:// is not known"),
        ("https://example.invalid/data/*.txt", "cannot be listed"),
        ("hf://owner/name/a.txt", "starts hf://datasets/"),
        ("hf://datasets/owner/name@lost", "no such repository or revision"),
    ],
)
def test_mistakes_are_explained(site, s3, hub, url, message):
    s3.put("odd/a//b", "x")
    use(site, "raw", url.replace("BUCKET", s3.url))
    with pytest.raises(MoleculeError, match=message) as raised:
        site.build()
    assert SECRET not in str(raised.value)


def test_keys_come_from_a_profile(site, s3, monkeypatch, tmp_path):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    (tmp_path / "AWS_CONFIG_FILE").write_text(f"[profile lab]\nregion = eu-west-1\nendpoint_url = {s3.proxy.url}\n")
    (tmp_path / "AWS_SHARED_CREDENTIALS_FILE").write_text("[lab]\naws_access_key_id = k\naws_secret_access_key = s\n")
    monkeypatch.setenv("AWS_PROFILE", "lab")
    expected = {"region": "eu-west-1", "endpoint": s3.proxy.url, "access_key_id": "k", "secret_access_key": "s"}
    assert credentials.s3_config() == expected
    s3.put("a.txt", "text")
    use(site, "raw", s3.url)
    site.build()
    assert site.texts() == ["text"]


def test_with_no_keys_no_metadata_service_is_asked(monkeypatch):
    """Only the settings are looked at. No client is made."""
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "account")
    assert all(config()["skip_signature"] for config in credentials.CONFIGS.values())
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", "AccountKey=a2V5==;BlobEndpoint=http://127.0.0.1:1/account")
    assert credentials.az_config() == {
        "account_name": "account",
        "endpoint": "http://127.0.0.1:1/account",
        "account_key": "a2V5==",
    }


def test_a_moved_project_fetches_nothing_again(site, s3, tmp_path):
    s3.put("a.txt", "text")
    use(site, "raw", s3.url)
    first = site.build().id
    moved = Site(shutil.copytree(site.root, tmp_path / "moved", symlinks=True, copy_function=shutil.copy))
    assert moved.build().id == first and s3.proxy.count("get") == 1

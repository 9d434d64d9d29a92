import json

import dagster as dg
import pytest

from molecule_assets.defs.metadata import metadata_of

HOSTILE = '<script>document.title = "ran"</script><img src="x.png"> ![a](x.png) **bold** \x1b[31m'


def test_the_report_shows_users_text_as_text_and_makes_no_request(site, cli, page, tmp_path):
    site.write(
        "data/raw/math/<b>name.jsonl", [{"prompt": HOSTILE, "response": HOSTILE}, f"{HOSTILE}\n{HOSTILE}", "plain"]
    )
    release = site.build()
    cli("report", site.root, "--out", out := tmp_path / "report.html")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(out.as_uri(), wait_until="networkidle")
    assert (requests, page.title()) == ([out.as_uri()], f"Release {release.id}")
    assert page.locator("script, img, b").count() == 0
    assert page.locator("pre mark").all_inner_texts() == [HOSTILE.replace("\x1b", "\\x1b") + "<|im_end|>"]
    assert "data/raw/math/<b>name.jsonl:2: same as" in page.locator("body").inner_text()
    assert "\x1b" not in cli("trace", site.root, "--sft", 0) + cli("show", site.root, "--sft") + cli(
        "report", site.root, "--json"
    )


def test_the_ui_gets_users_text_only_as_text_or_table_values(site):
    site.write("data/teacher_math.jsonl", [HOSTILE, HOSTILE])
    site.build()
    with site.open() as build:
        shown = {
            stage: metadata_of(build.stages[stage], build, domain, result)
            for stage, results in site.steps.items()
            for domain, result in results.items()
        }
    values = {stage: dg.AssetMaterialization("any", metadata=own).metadata for stage, own in shown.items()}
    assert values["teacher_merge"]["preview"] == dg.MetadataValue.text(HOSTILE)
    markdown = [name for own in values.values() for name in own if isinstance(own[name], dg.MarkdownMetadataValue)]
    assert markdown == ["mix"]


def test_the_report_s_figures_are_the_release_s(five, cli):
    general = json.loads(cli("report", five.root, "--json"))["domains"][0]
    sizes = [(five.current / f"{domain}.bin").stat().st_size for domain in five.release.domains]
    assert general["share"] == {"asked": 0.4, "available": sizes[0] / sum(sizes)}
    lengths = [len(ids) for ids in five.release.documents("general")]
    assert general["lengths"] == {
        str(2**n): sum(2**n / 2 < size <= 2**n for size in lengths)
        for n in range(20)
        if str(2**n) in general["lengths"]
    }
    assert sum(general["lengths"].values()) == len(lengths)


@pytest.mark.parametrize("width", [390, 700, 1500])
def test_the_report_fits_any_width_with_true_bars_totals_and_a_dark_style(five, cli, page, tmp_path, width):
    cli("report", five.root, "--out", tmp_path)
    page.set_viewport_size({"width": width, "height": 900})
    page.goto((tmp_path / f"report-{five.release.id}.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == width
    counts = list(json.loads(cli("report", five.root, "--json"))["domains"][0]["lengths"].values())
    bars = [bar.bounding_box()["width"] for bar in page.locator(".histogram").first.locator(".bar").all()]
    assert [bar / max(bars) for bar in bars] == pytest.approx([count / max(counts) for count in counts], abs=0.01)
    validation = sum(len(five.release.tokens(domain, "val")) for domain in five.release.domains)
    assert page.locator("tfoot td").all_inner_texts()[4] == f"{validation:,}"
    light = page.evaluate(background := "getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light

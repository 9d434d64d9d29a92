"""docs/guides/distil.md and docs/asking.md, against SmolLM2-135M-Instruct on a real server."""

import json
import os
import re
import shutil
import urllib.request
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from molecule_assets import open_release
from molecule_assets.defs.domains import every_domain
from molecule_assets.recipe.project import load_project
from tests.asking.standin import asked, journal
from tests.defs.servers import free_port, launch, serving, serving_ui
from tests.guides.runner import run_guide
from tests.support import Site, hub, unavailable, wait_for

pytestmark = pytest.mark.slow
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAGES = Path("/usr/share/doc/python3.11/html/tutorial")


@pytest.fixture
def port(tmp_path):
    port = free_port()

    def answers():
        with suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5)

    command = ("transformers", "serve", hub(MODEL), "--host", "127.0.0.1", "--port", port, "--device", "cpu")
    with serving(Site(tmp_path / "server"), *command, env=os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}):
        wait_for(answers, 400)
        yield port


def test_the_guide_leads_from_questions_to_sft_dpo_and_rl_data_and_the_ui_s_job_goes_on(tmp_path, port):
    site = Site(tmp_path / "project")
    not_run = ["pip install", "transformers serve"]  # the fixture `port` runs that server
    assert "Sent 40 requests" in run_guide("distil", site.root, not_run=not_run, replace={":8000/": f":{port}/"})
    golds = {row["question"]: row["answer"] for row in map(json.loads, (site.root / "data/prompts_math.jsonl").open())}
    pairs = pq.read_table(sorted((site.root / "exported/preference").rglob("*.parquet"))).to_pylist()
    assert pairs and len(site.examples()) >= len(pairs)
    for pair in pairs:
        prompt, *sides = (json.loads(pair[side][-1])["content"] for side in ("prompt", "chosen", "rejected"))
        gold, (chosen, rejected) = golds[prompt], (re.findall(r"\d+", side)[-1] for side in sides)
        assert chosen == gold != rejected
    assert "Are the pairs sensible?" in (site.root / "report.html").read_text()
    for folder in ("exported/prompts", "for_verl"):
        assert pq.read_table(sorted((site.root / folder).glob("*.parquet"))).num_rows == len(golds)

    site.run("molecule-assets", "init")
    with serving_ui(site) as url:
        site.append("data/prompts_math.jsonl", [{"question": "What is 48 + 37?", "answer": "85"}])
        assert launch(url, every_domain(load_project(site.root)), {}, "ask_and_release") == "SUCCESS"
    assert len(journal(site, teacher="small")) == 48
    assert any(text.startswith("What is 48 + 37?") for text in site.texts() + site.texts(suffix=".val.bin"))


def test_real_pages_become_prompts_that_are_answered_judged_and_traced(site, port, cli):
    if not PAGES.is_dir():
        unavailable("Debian's python3.11-doc is not installed")
    (site.root / "pages").mkdir()
    for name in ("appetite.html", "venv.html", "floatingpoint.html", "interactive.html"):
        shutil.copy(PAGES / name, site.root / "pages")
    site.recipe(
        f'''val_fraction = 0
        [teachers.small]
        url = "http://127.0.0.1:{port}/v1"
        model = "{MODEL}"
        params = {{ max_tokens = 100 }}
        concurrency = 1
        [domains.python]
        raw = [{{ path = "pages", format = "html" }}]
        [[domains.python.ask]]
        teacher = "small"
        over = "raw"
        max_chars = 200
        template = "{{text}}\\n\\nWrite one short question about this."
        makes = "prompts"
        [[domains.python.ask]]
        teacher = "small"
        instruction = "Answer in one short sentence."
        [annotate.clarity]
        teacher = "small"
        template = """Sentence: {{answer}}\\n\\n\\
            How would you rate it out of 5? Your reply should start with "I would rate it"."""
        scale = [1, 5]
        '''
    )
    cli("ask", site.root)
    assert len(open_release(site.root).shard("sft", "python")) >= 1
    (example,) = json.loads(cli("trace", site.root, "--sft", 0, "--json"))["records"]
    page = example["made_from"]
    assert 1 <= example["columns"]["clarity"] <= 5 and page["file"].startswith("pages/")
    (making,) = (row for row in journal(site, "python", "small") if page["text"][:100] in asked(row["request"]))
    assert example["text"].partition("\n")[0] in making["response"]["choices"][0]["message"]["content"]

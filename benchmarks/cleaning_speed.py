"""Language, quality and pii: our whole build with them on, against datatrove's Gopher filters and PII step alone."""

import json
from pathlib import Path

from build_speed import full_build, peer
from measure import COMMAND, PARTS, WORK, measure, parts_of, reference_corpus, show, tenfold_corpus

CLEANING = '[filter]\nlanguages = ["zh", "en"]\nquality = "web"\n[rewrite]\npii = true\n'
SHARDS = 8


def in_equal_shards(corpus: Path) -> Path:
    """datatrove gives each file to one worker, so files of unequal size would leave it a core idle."""
    folder = WORK / "shards"
    folder.mkdir(exist_ok=True)
    lines = [line for part in PARTS for line in (corpus / f"{part}.jsonl").open("rb")]
    for number in range(SHARDS):
        (folder / f"{number}.jsonl").write_bytes(b"".join(lines[number::SHARDS]))
    return folder


def kept() -> str:
    domains = json.loads((WORK / "project/build/current/manifest.json").read_text())["domains"].values()
    return f"{sum(one['kept'] for one in domains):,} of {sum(one['read'] for one in domains):,} kept"


def main() -> None:
    files = parts_of(reference_corpus())
    show("whole build, with no cleaning", full_build(files))
    recipe = WORK / "project/molecule.toml"
    recipe.write_text(f"{recipe.read_text()}\n{CLEANING}")
    added = show("again, with cleaning turned on", measure(COMMAND, "build", recipe.parent), kept())
    ours = show("whole build, with cleaning", full_build(files, more=CLEANING), kept())
    recipe.write_text(recipe.read_text().replace('"web"', "{ letter_share = { min = 0.6 } }"))
    show("again, with one threshold changed", measure(COMMAND, "build", recipe.parent), kept())
    theirs = peer("datatrove_cleaning", in_equal_shards(reference_corpus()))
    ratios = f"{theirs.wall / ours.wall:.1f} times our whole build, {theirs.wall / added.wall:.1f} times turning it on"
    show("datatrove's Gopher filters and PII step", theirs, ratios)
    show("whole build, with cleaning, tenfold", full_build(parts_of(tenfold_corpus()), 1, CLEANING), kept())


if __name__ == "__main__":
    main()

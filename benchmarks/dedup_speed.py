"""Near dedup: our whole build with it on, against datatrove's MinHash stages alone. Then how ours scales."""

import json

from build_speed import full_build, peer, short_lines
from measure import WORK, parts_of, reference_corpus, show, tenfold_corpus

NEAR = "[dedup]\nnear = true"


def dropped() -> str:
    domains = json.loads((WORK / "project/build/current/manifest.json").read_text())["domains"].values()
    return (
        f"{sum(d['dropped'].get('near_duplicate', 0) for d in domains):,} of {sum(d['read'] for d in domains):,} "
        "dropped"
    )


def main() -> None:
    ours = show("whole build, reference", full_build(parts_of(reference_corpus()), 1, NEAR), dropped())
    show("whole build, tenfold", full_build(parts_of(tenfold_corpus()), 1, NEAR), dropped())
    text = json.loads((reference_corpus() / "zh.jsonl").open().readline())["text"][:200]
    for count in (30_000, 300_000):
        with (WORK / "copies.jsonl").open("w") as file:
            file.writelines(json.dumps({"text": f"{text} {n}"}, ensure_ascii=False) + "\n" for n in range(count))
        show(
            f"whole build, {count:,} copies of one text",
            full_build({"copies": WORK / "copies.jsonl"}, 1, NEAR),
            dropped(),
        )
    lines = short_lines()
    for count in (500_000, 4_000_000):
        with (WORK / "copies.jsonl").open("w") as file:
            for n in range(count):
                said = n if n % 20 else n // 7
                text = f"{lines[said % len(lines)][:30]} {said} {lines[said // 7 % len(lines)][:30]}"
                print(json.dumps({"text": text + "!" * (n % 40 == 0)}, ensure_ascii=False), file=file)
        show(f"whole build, {count:,} short texts", full_build({"short": WORK / "copies.jsonl"}, 1, NEAR), dropped())
    theirs = peer("datatrove_minhash", reference_corpus())
    show("datatrove's MinHash, reference", theirs, f"{theirs.wall / ours.wall:.1f} times ours")


if __name__ == "__main__":
    main()

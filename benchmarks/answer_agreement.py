"""How often `check_answer`, and math-verify alone, agree with published labels: python answer_agreement.py FILE...

Each file is JSON lines with `question`, `answer`, `gold`, `label` and `method`. docs/checking.md names the sources.
"""

import json
import logging
import sys
from pathlib import Path
from string import ascii_uppercase

from math_verify import LatexExtractionConfig, StringExtractionConfig, parse, verify

from molecule_assets import check_answer

LETTERS = [StringExtractionConfig(tuple(ascii_uppercase[:10])), LatexExtractionConfig()]


def library_alone(answer: str, gold: object, method: str) -> bool:
    """As its README advises: the gold as LaTeX, and its own reader of letters for a choice."""
    text = ", ".join(map(str, gold)) if isinstance(gold, list) else str(gold)
    as_latex = parse(text if "$" in text else f"${text}$")
    if method == "choice":
        return verify(parse(text, LETTERS) + as_latex, parse(answer, LETTERS))
    return verify(as_latex, parse(answer))


def main() -> None:
    logging.disable()
    print("| Source | Answers | check_answer | math-verify alone | Accepted against the label | Refused against it |")
    for path in map(Path, sys.argv[1:]):
        rows = list(map(json.loads, path.read_text().splitlines()))
        ours = [bool(check_answer(row["answer"], row["gold"], row["method"], question=row["question"])) for row in rows]
        theirs = [library_alone(row["answer"], row["gold"], row["method"]) for row in rows]
        labels = [row["label"] for row in rows]
        shares = [sum(map(bool.__eq__, verdicts, labels)) / len(rows) for verdicts in (ours, theirs)]
        accepted, refused = (sum(map(compare, ours, labels)) for compare in (bool.__gt__, bool.__lt__))
        print(
            f"| {path.stem} | {len(rows):,} | {shares[0]:.1%} | {shares[1]:.1%} | {accepted} | {refused} |", flush=True
        )


if __name__ == "__main__":
    main()

"""Which of a document's lines may be boilerplate, and the document without those that are."""

import re
from collections.abc import Container, Iterator
from itertools import groupby

from xxhash import xxh3_64_intdigest

CODE_LINE = re.compile(
    r"(?m)^[ \t]*(?:(?:def|class|if|elif|else|for|while|try|except|with)\b[ -~]*:|[ -~\t]*[{}(]|[ -~\t]*[)\]}=+\w];"
    r"|(?:import|from \S+ import|package|return|#include|#define)\b[ -~]*|[\w.\[\]]+ [-+:]?= [ -~]+"
    r"|[\w.]+\([ -~]*\)|#!.*)$",
    re.ASCII,
)
CODE_SHARE, LINES_SAMPLED = 0.2, 60
LETTER = re.compile(r"[^\W\d_]")
STRUCTURE = re.compile(r"```|~~~|\$\$|\\(?:begin|end)\{|\.\. [\w-]+::|\|.*\|$")
LONGEST_HEADING = 20  # in bytes: three English words, or six Chinese characters


def candidate_lines(lines: list[str]) -> Iterator[tuple[int, bytes]]:
    """Each one's number, and its text without the space round it. Source code and fenced blocks have none."""
    sample = [line[:200] for line in lines[:: len(lines) // LINES_SAMPLED or 1] if line.strip()]
    if len(CODE_LINE.findall("\n".join(sample))) >= max(2, CODE_SHARE * len(sample)):
        return
    is_fenced = False
    for number, line in enumerate(map(str.strip, lines)):
        if line.startswith(("```", "~~~")):
            is_fenced ^= line.count(line[:3]) == 1
        elif line and not is_fenced:
            yield number, line.encode()


def line_hash(line: bytes) -> int:
    return xxh3_64_intdigest(line)


def is_removable(line: str) -> bool:
    """Code, markup and lines with no letter recur because they give a text its form."""
    return bool(LETTER.search(line)) and not (STRUCTURE.match(line) or CODE_LINE.match(line[:200]))


def without_lines(text: str, recurring: Container[int]) -> tuple[str, int]:
    """The text, and how many lines went. One short line within the text stays: it is a heading, such as `Solution`."""
    lines = text.split("\n")
    candidates = dict(candidate_lines(lines))
    found = {n for n, line in candidates.items() if line_hash(line) in recurring and is_removable(line.decode())}
    if not found:
        return text, 0
    filled = [number for number, line in enumerate(lines) if line.strip()]
    removed, count = set[int](), 0
    for is_found, own in groupby(filled, found.__contains__):
        run = list(own)
        is_heading = len(run) == 1 and len(candidates.get(run[0], b"")) <= LONGEST_HEADING
        if is_found and not (is_heading and (filled[0] != run[0] != filled[-1] or lines[run[0]].rstrip()[-1] in ":：")):
            end = run[-1] + 1
            while end < len(lines) and not lines[end].strip() and (run[0] == 0 or not lines[run[0] - 1].strip()):
                end += 1  # a paragraph goes with the gap after it
            removed.update(range(run[0], end))
            count += len(run)
    kept = "\n".join(line for number, line in enumerate(lines) if number not in removed)
    return kept.strip("\n") if count else text, count

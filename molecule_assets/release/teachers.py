"""The table of teachers, as the terminal, the UI, the report and the card all show it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from molecule_assets.core.errors import money
from molecule_assets.release.manifest import TeacherEntry

IS_A_FILE = re.compile(r"\.[a-zA-Z]+\d?$")  # and not a model, such as qwen2.5-7b
NUMBER = re.compile(r"(?:(?<![a-zA-Z0-9])|(?<=part)|(?<=shard))\d+|(?<!\d)0\d+")  # not the 3 of qwen3


def grouped(teachers: Mapping[str, TeacherEntry]) -> dict[str, TeacherEntry]:
    """With the part files of one folder as one teacher. Those with the most answers come first."""
    parts = defaultdict(list)
    for name, shared in shared_names(teachers).items():
        parts[shared].append(teachers[name])
    sums = {name: _sum(entries) for name, entries in parts.items()}
    return {name: sums[name] for name in sorted(sums, key=lambda name: -sums[name].answers)}


def shared_names(names: Iterable[str]) -> dict[str, str]:
    """For each teacher's name, the one that it is shown by, such as `out/part-*.jsonl`.

    Files are parts if their names differ only in one number, which counts from 0 or 1 or is padded with zeros.
    """
    shared = {name: name for name in names}
    numbered: dict[str, dict[str, str]] = defaultdict(dict)  # each pattern's files, with their numbers
    for name in filter(IS_A_FILE.search, shared):
        for number in reversed(list(NUMBER.finditer(name, name.rfind("/") + 1))):
            numbered[f"{name[: number.start()]}*{name[number.end() :]}"][name] = number[0]
    for pattern in sorted(numbered, key=lambda pattern: -len(numbered[pattern])):
        numbers = numbered[pattern]
        files = [name for name in numbers if shared[name] == name]
        if len(files) > 1 and any(numbers[name] == "1" or numbers[name].startswith("0") for name in files):
            shared |= dict.fromkeys(files, pattern)
    return shared


def teachers_as_shown(teachers: Sequence[TeacherEntry]) -> list[dict[str, int | str]]:
    """A row of a table for each. Tokens and cost are there if any was asked by us."""
    were_asked = any(teacher.input_tokens for teacher in teachers)
    rows = []
    for teacher in teachers:
        row: dict[str, int | str] = {
            "answers": teacher.answers,
            "failures": teacher.failures,
            "unchecked": teacher.unchecked,
            "correct": f"{teacher.correct / teacher.answers:.1%}" if teacher.correct + teacher.wrong else "-",
            "chosen": f"{teacher.kept / teacher.answers:.1%}" if teacher.answers else "-",
            "mean characters": teacher.mean_chars,
        }
        if were_asked:
            row |= {"tokens in": teacher.input_tokens, "tokens out": teacher.output_tokens, "cost": money(teacher.cost)}
        rows.append(row)
    return rows


def _sum(parts: Sequence[TeacherEntry]) -> TeacherEntry:
    sums = {name: sum(getattr(part, name) for part in parts) for name in TeacherEntry.__struct_fields__}
    characters = sum(part.mean_chars * (part.answers - part.failures) for part in parts)
    return TeacherEntry(**sums | {"mean_chars": round(characters / max(1, sums["answers"] - sums["failures"]))})

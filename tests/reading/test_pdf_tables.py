"""Pages are set in Courier at 10 points, whose characters are 6 points wide."""

import random
import re

import pytest

from tests.reading.test_documents import pdf, read
from tests.reading.test_pdf_formulae import TURNED, rule, text

WELLS = [["Well", "Width", "Depth"], ["North", "", "4"], ["South", "2", "7"], ["", "3", ""]]


def cells(table):
    return [
        text(cell, 70 * column, -14 * row)
        for row, texts in enumerate(table)
        for column, cell in enumerate(texts)
        if cell
    ]


def page(content):
    [(_, lines)] = read("pdf", pdf(content))
    return lines


def under_headings(lines):
    """The table that a reader sees, who cuts each line where the headings start."""
    heading, *_ = rows = lines.split("\n")
    starts = [word.start() for word in re.finditer(r"\S+", heading)]
    return [[row[start:end].strip() for start, end in zip(starts, [*starts[1:], None], strict=True)] for row in rows]


@pytest.mark.parametrize("turn", ["", TURNED], ids=["level", "turned"])
def test_a_value_stays_under_its_heading_beside_an_empty_cell(turn):
    assert under_headings(page(turn + "".join(cells(WELLS)))) == WELLS


def test_any_cells_may_be_empty_and_drawn_in_any_order():
    for seed in range(30):
        chance = random.Random(seed)
        table = [["a", "b", "c", "d"], ["1", "2", "3", "4"]]
        for _ in range(6):
            filled = chance.sample(range(4), chance.randint(2, 3))
            table.append([str(chance.randint(1, 99999)) if column in filled else "" for column in range(4)])
        drawn = cells(table)
        chance.shuffle(drawn)
        assert under_headings(page("".join(drawn))) == table


def test_a_row_that_is_drawn_as_one_string_is_parted_into_its_cells():
    rows = "[(Well) -4600 (Width) -4000 (Depth)] TJ T* [(North) -11000 (4)] TJ T* (South) Tj 70 0 Td 64 Tc (27) Tj"
    assert under_headings(page(f"BT /Courier 10 Tf 14 TL 100 400 Td {rows} ET")) == WELLS[:3]


def test_a_rule_parts_cells_that_stand_close():
    content = text("ab", 0) + text("cd", 16) + text("ef", 32) + text("gh", 0, -14) + text("ij", 32, -14)
    assert page(content + rule(13.8, -20, 0.4, 30) + rule(29.8, -20, 0.4, 30)) == "ab  cd  ef\ngh      ij"


def test_the_prose_around_a_table_stays_as_it_is():
    before = text("The survey found three wells,", 0, 34) + text("and measured two of them here:", 0, 20)
    after = text("The third had fallen in long ago,", 0, -62) + text("and nobody would go down into it.", 0, -76)
    lines = page(before + "".join(cells(WELLS)) + after).split("\n")
    assert lines[:2] == ["The survey found three wells,", "and measured two of them here:"]
    assert under_headings("\n".join(lines[2:6])) == WELLS
    assert lines[6:] == ["The third had fallen in long ago,", "and nobody would go down into it."]


@pytest.mark.parametrize(("columns", "length", "words"), [(2, 10, "This is the text of line"), (4, 4, "Text of line")])
def test_columns_of_prose_are_read_one_after_the_other(columns, length, words):
    lines = [f"{words} {number:02}" for number in range(columns * length)]
    places = [(7 * len(lines[0]) * (number // length) - 90, -12 * (number % length)) for number in range(len(lines))]
    assert page("".join(text(line, *place) for line, place in zip(lines, places, strict=True))).split("\n") == lines


def test_a_cell_of_many_lines_does_not_end_its_table():
    label = [f"A label that goes on and on, {number}" for number in range(6)]
    content = text("Item", 0, 14) + text("2030", 220, 14) + text("2031", 280, 14)
    content += "".join(text(line, 0, -12 * number) for number, line in enumerate(label))
    content += text("450", 280) + text("Other", 0, -80) + text("9", 220, -80)
    heading, first, *_, last = page(content).split("\n")
    assert (first.index("450"), last.index("9")) == (heading.index("2031"), heading.index("2030"))

"""The options that an answer chooses, by their letters or by their text."""

import re
from functools import lru_cache

from molecule_assets.distilling.answers.maths import same_in_maths
from molecule_assets.distilling.answers.results import Result
from molecule_assets.distilling.answers.spelling import canonical, without_markup
from molecule_assets.distilling.answers.statements import MARKER, Place, Statement, boxes, plain, stated, statements
from molecule_assets.distilling.answers.values import HAS_A_VALUE, value_of

Options = dict[str, str]  # each one's text, by its letter

LONGEST_OPTION = 1000
LABEL = re.compile(r"(?<![a-zA-Z\\])\(?([A-Z])[.):、]")
# One letter, or a run such as AC. "A" and "I" before a word are words too.
LETTER = r"(?![AI] (?!is|and|or|because|since|as|which|for)[a-z]{2})(?:[A-J]{2,10}|[A-Z])(?![a-zA-Z\d'_^=+])"
BETWEEN_LETTERS = r"(?!\) *[A-Z])(?:[ ,、()*$]|and|[和与]|[Oo]ption|选项){1,8}"  # in "(B) I and II", I is its text
LETTERS = rf"{LETTER}(?:{BETWEEN_LETTERS}{LETTER}(?!选?项?(?:错|不)| is (?:not|wrong|incorrect)))*"
OPENS_WITH_LETTERS = re.compile(rf"(?:\\(?:text|math)\w*|(?i:options?|choices?|letter)|选项|[\W_]){{0,8}}({LETTERS})")
HEDGE = re.compile(rf"[\W_]{{0,3}}(?:or\b|或者?|/)[\W_]{{0,3}}{LETTER}")
NEXT_OPTION = re.compile(r"(?<![a-z] )(?<=[ ;,])([A-Z])[.)、] ?\S")  # the C of "A. one C. three"
LISTED_OPTION = re.compile(r"(?m)^\W{0,4}[A-Z]\**[.):、]")
NAMED = re.compile(
    r"(?<![\w\\])\(([A-Z])\)|(?<=[ *])([A-Z])\)(?<!\(.\))"  # (B) and B)
    rf"|(?:(?i:option|choice|answer|letter)s?|选项?择?)\W{{0,3}}({LETTERS})"  # option B
    rf"|(?<![a-zA-Z])({LETTERS})\W{{0,2}}(?:选?项|是?正确|is (?:the )?(?:correct|right|best))"  # B is correct
    rf"|(?:\b(?:is|are|be|choose|pick)|[是为:])\W{{0,4}}({LETTERS})(?:\W*$|[.:)])"  # it is B.
)
CLAUSE_END = re.compile(r"[;,] ?(?![A-Z]\b)")
DENIAL = re.compile(r"(?i)\b(?:not|cannot|neither|none|except|unlike|incorrect|wrong|eliminat\w+)\b|n't|不|错|排除")
LONG_WORD = re.compile(r"(?<![\\a-z])[a-z]{4}|[\u4e00-\u9fff]")  # or any Chinese
SUB_QUESTION = re.compile(rf"(?m)(?:^|\s)\W{{0,3}}\d{{1,3}}[.):、]\W{{0,4}}({LETTER})")


@lru_cache(maxsize=256)
def options_in(question: str) -> Options:
    """The question's last list of options that runs A, B, C and so on."""
    text = re.sub(r"\\text\w*\{(\(?[A-Z][.):])\s*\}", r"\1", plain(question))
    runs: list[list[re.Match[str]]] = []
    for label in LABEL.finditer(text):
        if label[1] == "A":
            runs.append([label])
        elif runs and ord(label[1]) == ord(runs[-1][-1][1]) + 1:
            runs[-1].append(label)
    labels = max(reversed(runs), key=len, default=[])
    if len(labels) < 2:
        return {}
    ends = [label.start() for label in labels[1:]] + [len(text)]
    texts = [text[label.end() : end].strip().partition("\n")[0] for label, end in zip(labels, ends, strict=True)]
    return {
        label[1]: re.sub(r"^(?:\\ |[ &])*|[ &,;\\]*$", "", option[:LONGEST_OPTION])
        for label, option in zip(labels, texts, strict=True)
    }


@lru_cache(maxsize=4096)
def gold_letters(gold: str) -> str | None:
    """Of `B`, `(b)`, `A, C` or `B. Paris`, or of a worked solution that states them."""
    text = plain(gold)
    return _as_a_whole(text) or next(filter(None, (_letters_stated(found, {}) for found in stated(text))), None)


def choice_result(text: str, question: str = "", *, only_if_stated: bool = False) -> Result | None:
    """The chosen letters, in alphabetical order. `text` is the answer proper."""
    options = options_in(question)
    for statement in stated(text):
        words = without_markup(statement.text)
        opening = OPENS_WITH_LETTERS.match(words)
        if opening and HEDGE.match(words, opening.end()):
            return None
        letters = _letters_stated(statement, options) or _by_text(statement, options, question)
        if letters:
            return Result(letters)
    letters = _as_a_whole(text) or option_with_text(_first_clause(text), options, as_text=True)
    if letters:
        return Result(letters)
    if only_if_stated:
        return None
    if LISTED_OPTION.match(text.rpartition("\n")[2]) and len(LISTED_OPTION.findall(text)) > 1:
        return None  # it ends by going through the options
    closing = [statement for statement in statements(text) if statement.place is Place.CLOSING]
    for statement in closing:
        letters = _letters_named(statement.text)
        if letters:
            return Result(letters, is_guess=True)
    letters = _by_text(closing[0], options, question) if closing else None
    if not letters:
        return None
    is_all_of_it = len(closing) == 1 and canonical(text) == canonical(options[letters])
    return Result(letters, is_guess=not is_all_of_it)


def choices_in_order(text: str, count: int) -> list[str]:
    """The letters for each sub-question: after the last marker, after a marker each, in boxes, or by number."""
    markers = list(MARKER.finditer(text))
    last = text[markers[-1].end() :] if markers else text
    of_that_wording = [marker for marker in markers if marker[0].strip(": \n*") == markers[-1][0].strip(": \n*")]
    after_markers = [OPENS_WITH_LETTERS.match(text, marker.end()) for marker in of_that_wording]
    candidates = [
        [letters for content, _, _ in boxes(text) for letters in re.findall(LETTER, content)][-count:],
        _letters_listed(last, count),
        [_sorted_letters(found[1]) for found in after_markers if found],
        SUB_QUESTION.findall(last)[-count:],
        SUB_QUESTION.findall(text)[-count:],
    ]
    fitting = [found for found in candidates if len(found) == count] or [max(candidates, key=len)]
    return list(map(_sorted_letters, fitting[0]))


def option_with_text(text: str, options: Options, *, as_text: bool = False) -> str | None:
    """The one option that has this text or value."""
    spelling = canonical(text).casefold()
    found = [letter for letter, option in options.items() if canonical(option).casefold() == spelling]
    if not found and not as_text and HAS_A_VALUE.search(text):
        formulae = {letter: option for letter, option in options.items() if _is_a_formula(option)}
        found = [letter for letter, option in formulae.items() if same_in_maths(text, option)]
    return found[0] if len(found) == 1 else None


def _first_clause(text: str) -> str:
    return re.split(r"[,.。](?!\d)", text, maxsplit=1)[0]


def _is_a_formula(option: str) -> bool:
    return bool(HAS_A_VALUE.search(option)) and not LONG_WORD.search(canonical(option))


def _letters_listed(text: str, count: int) -> list[str]:
    """The letters with which a text opens, among numbers and signs alone."""
    opening = re.match(r"(?:[^a-zA-Z\u4e00-\u9fff]|and\b|[和第题]|[A-Z](?![a-z]))*", text)
    groups = re.findall("[A-Z]+", opening[0] if opening else "")
    return groups if len(groups) == count else list("".join(groups))


def _letters_stated(statement: Statement, options: Options) -> str | None:
    """The letters that open a statement, with those of any options that it goes on to list. Else one that it names."""
    words = without_markup(statement.text)
    line = without_markup(statement.rest.partition("\n")[0]) or words
    opening = OPENS_WITH_LETTERS.match(words)
    if opening and (not options or set(_sorted_letters(opening[1])) <= options.keys()):
        listed = re.split(r"。|(?<![A-Z])\. ", line)[0] if line[opening.end() :][:1] in (".", ")", "、") else ""
        return _sorted_letters(opening[1] + "".join(NEXT_OPTION.findall(listed, opening.end())))
    small = re.fullmatch(r"\W*([a-z])\W*", words)
    return small[1].upper() if small and small[1] not in options.values() else _letters_named(words)


def _as_a_whole(text: str) -> str | None:
    """The letters of a text that is nothing more, or that opens with one option's label and lists no other."""
    opening = OPENS_WITH_LETTERS.match(text)
    if not opening:
        small = re.fullmatch(r"\W{0,3}([a-z])\W{0,3}", text)
        return small[1].upper() if small else None
    rest = text[opening.end() :]
    is_label = re.match(r"[.):、]|\W*(?:\n|$)", rest) and not LISTED_OPTION.search(rest)
    return _sorted_letters(opening[1]) if is_label else None


def _letters_named(sentence: str) -> str | None:
    """The letters that a sentence names, outside any clause that denies. Two mentions must agree."""
    clauses = [clause for clause in CLAUSE_END.split(sentence) if not DENIAL.search(clause)]
    named = {_sorted_letters(found[found.lastindex or 0]) for clause in clauses for found in NAMED.finditer(clause)}
    return named.pop() if len(named) == 1 else None


def _by_text(statement: Statement, options: Options, question: str) -> str | None:
    """The option whose text is the statement, or its value, or ends it. Only a stated value is worked out."""
    if not options:
        return None
    letter = option_with_text(statement.text, options, as_text=statement.place is not Place.BOX)
    if letter or DENIAL.search(statement.text):
        return letter
    sentence = statement.text.casefold().strip(" *\"'")
    ending = [
        letter
        for letter, option in options.items()
        if option
        and not _is_a_formula(option)
        and re.search(rf"(?<![a-z\d]){re.escape(option.casefold().rstrip('.。'))}$", sentence)
    ]
    if ending:
        return max(ending, key=lambda letter: len(options[letter]))
    value = value_of(statement, question)
    return option_with_text(value, options, as_text=statement.place is Place.CLOSING) if value else None


def _sorted_letters(letters: str) -> str:
    return "".join(sorted(set(re.findall("[A-Z](?![a-z])", letters))))

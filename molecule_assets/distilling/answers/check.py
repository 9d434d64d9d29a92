"""Check one answer against its gold. `verify` and the public `check_answer` both come here."""

import importlib.util
import re
from collections.abc import Iterable

from molecule_assets.core.errors import MoleculeError, needs_extra
from molecule_assets.core.records import gold_items
from molecule_assets.distilling.answers import choices
from molecule_assets.distilling.answers.limited import Crashed, TookTooLong
from molecule_assets.distilling.answers.maths import maths_gold, maths_result, same_in_maths
from molecule_assets.distilling.answers.numbers import as_number, in_figures
from molecule_assets.distilling.answers.results import Checked, Result
from molecule_assets.distilling.answers.spelling import SCALES, canonical, spelt, with_signs
from molecule_assets.distilling.answers.statements import Place, answer_proper, plain, stated, statements

METHODS = ("math", "choice", "exact")
LONGEST_VOTE = 80
YES_OR_NO = {"true": "yes", "false": "no"}
IN_WORDS = re.compile(r"(?:[^\W\d_]|[ ,'-])*(?:[A-Za-z][a-z]{2}|[Nn]o|[\u4e00-\u9fff])(?:[^\W\d_]|[ ,'-])*")
PROSE = re.compile(r"(?<![\\a-zA-Z])[a-zA-Z]{2,} [a-zA-Z]{2,} [a-zA-Z]{2,}|[\u4e00-\u9fff]{5}")


def check_answer(
    answer: str, gold: str | float | Iterable[str | float] | None, method: str = "math", *, question: str | None = None
) -> bool | None:
    """Whether an answer's result is the gold, as `verify` judges it.

    It is None if there is no gold, no result can be read, or the check ran out of time. `method` is "math", "choice" or
    "exact". With the `question`, an option may be chosen by its text. It may be called from any thread.
    """
    if method not in METHODS:
        raise MoleculeError(f'check_answer: method is {method!r}. Use "math", "choice" or "exact".')
    if not isinstance(answer, str):
        raise MoleculeError(
            f'check_answer: answer is a {type(answer).__name__}. Pass its text, as answer[-1]["content"].'
        )
    if method == "math":
        require_math_verify("check_answer")
    items = gold if isinstance(gold, Iterable) and not isinstance(gold, str) else [gold]
    texts = [str(item).strip() for item in items if item is not None and item == item]  # pandas has NaN for none
    golds = [part for text in texts for part in gold_items(text)]
    return check(answer, golds, method, question or "").is_correct


def require_math_verify(purpose: str) -> None:
    if importlib.util.find_spec("math_verify") is None:
        with needs_extra("math", purpose):
            raise ModuleNotFoundError(name="math-verify")


def check(answer: str, golds: list[str], method: str, question: str) -> Checked:
    if not golds:
        return Checked()
    text = answer_proper(answer, question)
    if method == "exact":
        return _exactly(text, golds)
    try:
        return _as_choice(text, golds, question) if method == "choice" else _as_maths(text, golds, question)
    except (TookTooLong, Crashed):  # the user cannot mend the library, so this must not stop a build
        return Checked(expected=", ".join(golds), timed_out=True)


def is_usable(golds: list[str], method: str, question: str) -> bool:
    """Whether an answer could be checked against these golds."""
    return check("", golds, method, question).expected is not None


def vote(answer: str, question: str = "") -> Result | None:
    """What an answer says, for a majority: a stated letter, a result as maths, or a short answer as it stands."""
    text = answer_proper(answer, question)
    letters = choices.choice_result(text, only_if_stated=True)
    if letters:
        return letters
    result = maths_result(text, question)
    if result:
        return result._replace(text=canonical(result.text.rpartition("=")[2] if result.is_guess else result.text))
    words = _exact_results(text)[0]
    return Result(words) if 0 < len(words) <= LONGEST_VOTE else None


def _as_maths(text: str, golds: list[str], question: str) -> Checked:
    """Several golds that differ are all to be given, as an equation's roots are."""
    gold = ", ".join({canonical(item): item for item in map(maths_gold, golds)}.values())
    formula = spelt(gold).formula
    if re.fullmatch(r"\(?[A-Z]\)?", formula):
        chosen = _as_choice(text, [formula], question)
        if chosen.result:
            return chosen
    first = next(statements(text), None)
    as_spelt = [text, first.text, first.rest.partition("\n")[0]] if first else [text]
    if any(_is_spelt_as(words, gold) for words in as_spelt):
        return Checked(True, gold, gold)
    if IN_WORDS.fullmatch(formula) and as_number(spelt(in_figures(formula)).formula) is None:
        return _in_words(text, formula)
    result = maths_result(text, question)
    if PROSE.search(formula):
        return Checked()
    is_right = result and same_in_maths(result.text, gold)
    for word, power in SCALES.items():  # a question that asks how many millions may have its gold in millions
        if result and not is_right and word in question and f"e{power}" in with_signs(result.text):
            is_right = same_in_maths(with_signs(result.text).replace(f"e{power}", ""), gold)
    return Checked.of(is_right, result, gold)


def _is_spelt_as(words: str, gold: str) -> bool:
    if not 0 < len(words) < 3 * len(gold) + 20:  # which spares reading a long sentence as a formula
        return False
    return canonical(words) == canonical(gold) and spelt(words).unit == spelt(gold).unit


def _in_words(text: str, gold: str) -> Checked:
    """For a gold such as "even" or "Mia". Only a few stated words can be wrong, since a sentence may mean the same."""
    statement = next(statements(text), None)
    if statement is None:
        return Checked(expected=gold)
    said = spelt(statement.text).formula
    is_stated = statement.place is not Place.CLOSING or len(text.split()) == 1
    if _says(said, gold) or (not is_stated and _opens_with(text, gold)):
        return Checked(True, gold, gold, is_guess=not is_stated)
    return Checked(False, said, gold) if is_stated and not PROSE.search(said) else Checked(expected=gold)


def _says(sentence: str, words: str) -> bool:
    """Whether the words are the sentence's first clause, or end it while it denies nothing."""
    sentence, words = (YES_OR_NO.get(text.casefold(), text.casefold()) for text in (sentence, words))
    ends_with_them = re.search(rf"(?<![a-z])(?<!, ){re.escape(words)}$", sentence)
    return _opens_with(sentence, words) or bool(ends_with_them and not choices.DENIAL.search(sentence))


def _opens_with(text: str, words: str) -> bool:
    return bool(re.match(rf"(?i)\W*{re.escape(words)}(?:$|[,.:(。]| \(| because| since)", text))


def _as_choice(text: str, golds: list[str], question: str) -> Checked:
    """Several golds are one for each sub-question."""
    options = choices.options_in(question)
    letters = [choices.gold_letters(gold) or choices.option_with_text(plain(gold), options) for gold in golds]
    expected = list(filter(None, letters))
    if len(expected) < len(golds):
        is_number = len(golds) == 1 and as_number(spelt(golds[0]).formula) is not None
        if is_number and not choices.choice_result(text):  # a gold number serves only a number
            return _as_maths(text, golds, question)
        return Checked(True) if _exactly(text, golds).is_correct else Checked()
    if len(expected) == 1:
        result = choices.choice_result(text, question)
    else:
        in_order = choices.choices_in_order(text, len(expected))
        result = Result(" ".join(in_order)) if in_order else None
    gold = " ".join(expected)
    return Checked.of(result and result.text == gold, result, gold)


def _exactly(text: str, golds: list[str]) -> Checked:
    """Compare as text. Several golds are names for one thing."""
    results = _exact_results(text)
    expected = [result for gold in golds for result in _exact_results(plain(gold))]
    if not results[0]:
        return Checked(expected=expected[0])
    return Checked(not set(results).isdisjoint(expected), results[0], expected[0])


def _exact_results(text: str) -> list[str]:
    """The result that a text states, and all of it, without differences of case, spacing, quotes or a last stop."""
    first = next(stated(text), None)
    texts = [first.text, text] if first and first.text else [text]
    return [" ".join(words.casefold().split()).strip(" .。*\"'“”《》「」") for words in texts]

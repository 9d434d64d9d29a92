"""Finding an answer's result as teachers word it, and comparing it with the gold. The samples are model-written."""

import json
import math
import random
from fractions import Fraction

import pytest

from molecule_assets import check_answer
from tests.distilling.test_select import TEACHER, pairs, reasons
from tests.support import ONE_DOMAIN, shared


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("所以x的值为-3。", "-3", "3"),
        ("答案是负3。", "-3", "3"),
        ("So 7", "7", "8"),
        (r"\boxed{2x+y-1=0}", "2x+y-1=0", "x-3y+5=0"),
        (r"\boxed{2x+y-1=0}", "y = 1 - 2x", "0"),
        ("直线方程为 $2x+y-1=0$。", "2x+y-1=0", "x-3y+5=0"),
        ("The answer is $x = 3 + 4 = 7$.", "7", "3"),
        ("The area is 12 cm².", "12", "2"),
        ("The area is 12 cm².", "12 cm^2", "12 m^2"),
        ("答：3个小朋友一共有12个苹果。", "12个", "3"),
        ("答：一共有十二个。", "12", "1"),
        ("答案是 2√3 厘米。", r"2\sqrt{3}", "2"),
        ("答：面积是 4π 平方米。", r"4\pi", "4"),
        ("答案是3万。", "30000", "3"),
        ("The answer is 1.5 million.", "1,500,000", "1.5"),
        ("The answer is 2 1/2 cups.", "2.5", "2"),
        ("The answer is 2½ cups.", "5/2", "21/2"),
        ("The answer is 3 × 10^8 m/s", "300000000", "3"),
        ("### Final Answer\n42\n\nChecked in 2 ways.", "42", "2"),
        ("#### 1. Add them\nIt comes to 9.\n#### 9 feet", "9", "1"),
        ("答案是一百二。", "120", "102"),
        ("答案是三分之一。", "1/3", "3"),
        (r"\boxed{12}. Wait, that's wrong: it comes to 15.", "15", "12"),
        ("答案是12。等等，不对，应该是15。", "15", "12"),
        ("The answer is 18. Wait, let me check: 18 / 2 = 9. Yes.", "18", "9"),
        ("The answer is not 12, it is 15.", "15", "12"),
        ("So the answer is 2196!", "2196", "2197"),
        (r"The roots are $\boxed{2}$ and $\boxed{3}$.", "3, 2", "3"),
        (r"First \boxed{4}, and doubling it gives \boxed{8}.", "8", "4, 8"),
        ("The answer is 2 or 3.", "x = 2 or x = 3", "2"),
        ("The chance is 0.6, or 60%.", "3/5", "6"),
        ("答案是 2 或 300。", "2, 300", "2300"),
        ("So she has **18** apples after 3 days.", "18", "3"),
        ("So she has 18 apples (that is, 3 bags).", "18", "3"),
        ("So she has 9 left.\n\nQuestion: Tom has 4 pens and buys 8. How many?\nThe answer is 12.", "9", "12"),
        ("<think>It is \\boxed{4}.</think>The answer is 5.", "5", "4"),
        ('{"working": "3 + 4", "answer": "\\\\frac{7}{2}"}', "3.5", "7"),
        (r"\boxed{0.33}", "1/3", "0.333"),
        (r"\boxed{3.14}", r"\pi", r"\sqrt{10}"),
        (r"\boxed{0.3}", "3/10", "1/3"),
        (r"\boxed{(0.667, 2)}", r"(\frac{2}{3}, 2)", r"(2, \frac{2}{3})"),
        (r"\boxed{12.5\%}", "1/8", "1/80"),
        (r"\boxed{2:30 \text{ p.m.}}", "2:30", "2:30 am"),
        (r"\boxed{02:30}", "2:30", "1:15"),
        (r"\boxed{101_2}", "101_{2}", "101_3"),
        (r"\boxed{2m}", "m + m", "2"),
        (r"\boxed{90^\circ}", r"\frac{\pi}{2}", r"\pi"),
        (r"\boxed{\{1, 2\}}", "2, 1", "(1, 2)"),
        (r"\boxed{1 < x \le 2}", "(1, 2]", "(1, 2)"),
        (r"\boxed{|x|}", r"\sqrt{x^2}", "x"),
        (r"\boxed{(1+i)^2}", "2i", "2"),
        (r"$\theta=\boxed{\frac{\pi}{2}}$，$f(0)=\boxed{1}$", r"\pi/2, 1", "1"),
        (r"\boxed{\frac{1}{2} mv^2}", r"\frac{v^2 m}{2}", r"\frac{1}{2} kx^2"),
        (r"\boxed{5\,\mathrm{N}}", "5", r"5 \text{ kN}"),
        ("答案是5米。", "5 m", "5厘米"),
        ("The answer is `-5/4`.", "-1.25", "1.25"),
        (r"\boxed{\theta = \pi, f(\frac{2\pi}{3}) = 1}", r"\pi, 1", r"\pi, 2"),
        (r"\boxed{(3-2)}", "1", r"\{2, 3\}"),
        (r"\boxed{|x-5|}", "|5-x|", "5-x"),
        (r"\boxed{\lfloor (n+1)/2 \rfloor}", r"\lceil n/2 \rceil", r"\lfloor n/2 \rfloor"),
        (r"\boxed{4x}", "y = 4x", "y^2 = 4x"),
        (r"\boxed{x^2+y^2=25}", "y^2 = 25 - x^2", "25"),
        (r"\boxed{\frac{R}{r}}", "R/r", "r/R"),
        (r"\boxed{\sin 30^\circ}", "1/2", r"\sin 30"),
        (r"\boxed{x<1 \text{ or } x>3}", r"(-\infty,1)\cup(3,\infty)", "(1, 3)"),
        ("故答案为：3；5", "3; 5", "5; 3"),
        ("答案是 12。小明算错了，他多加了 3。", "12", "3"),
        ("已知每袋有 4 个，共 3 袋。\n问题：求总数。\n4×3=12", "12", "3"),
        ("The total is 13.\n\nWould you like me to show 2 other methods?", "13", "2"),
        (r"\boxed{66.7\%}", r"\frac23", r"\frac35"),
        (r"\boxed{\sqrt{2}}", "1.4142135623730951", "1.4142135"),
        (r"\boxed{3\times10^{-5}}", "3e-5", "3e-6"),
        (r"\boxed{0.1\overline{6}}", "1/6", "0.16"),
        (r"\boxed{3\text{ million}}", "3000000", "3"),
        ("So the answer is even.", r"\text{even}", "odd"),
        ("It is 7.", "3 + 4 = <<3+4=7>>7 are left.\n#### 7", "7 - 4 = 3 are left.\n#### 3"),
    ],
)
def test_a_maths_result_matches_its_gold_and_no_other(answer, right, wrong):
    assert [check_answer(answer, gold) for gold in (right, wrong)] == [True, False]


@pytest.mark.parametrize("answer", ["The answer is not 12.", "I cannot tell.", "<think>It is 12", r"\boxed{12", ""])
def test_an_answer_with_no_result_is_neither_right_nor_wrong(answer):
    assert check_answer(answer, "13") is None


def test_a_number_that_the_question_gave_is_not_taken_for_the_result():
    assert check_answer("So she has 18 apples after 3 days.", 18, question="She picks 6 a day for 3 days. How many?")


def test_the_question_says_what_a_result_is_of():
    assert [check_answer("So a + b = 7.", 7, question=asked) for asked in ("Find $a+b$.", "Find the line.")] == [
        True,
        False,
    ]
    assert check_answer("答：共需 3.5 万元。", 3.5, question="共需多少万元？")


CITIES = "Which is in France?\nA. Rome\nB. Paris\nC. Oslo\nD. Bern"


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("The answer is B because it floats.", "B", "A"),
        ("Answer: B since the others fail, unlike D", "(b)", "D"),
        ("I think it's (B) Paris.", "Paris", "C"),
        ("The answer is b.", "B. Paris", "A"),
        ("The answer is C and A.", "AC", "A"),
        ("The answer is (A). Option (B) is a river.", "A", "AB"),
        (r"\boxed{\text{A},\;\text{C}}", "AC", "A"),
        ("答案为B，A选项错误。", "B", "AB"),
        ("B. Paris\nRome is in Italy.", "B", "A"),
        ("The answer is Paris.", "B", "A"),
        ("Rome is not. So the city in France is Paris.", "B", "A"),
        ("1. C\n2. A\n3. A", ["C", "A", "A"], ["A", "C", "A"]),
        ("答案：AC，B", ["CA", "B"], ["A", "BC"]),
    ],
)
def test_the_chosen_letters_match_their_gold_and_no_other(answer, right, wrong):
    assert [check_answer(answer, gold, "choice", question=CITIES) for gold in (right, wrong)] == [True, False]


@pytest.mark.parametrize(
    "answer", ["The answer is not A.", "不能选A", "答案是A或B", "Answer: A cat does.", "All except A"]
)
def test_a_letter_that_is_denied_or_hedged_or_a_word_is_no_choice(answer):
    assert check_answer(answer, "A", "choice") is None


def test_choices_go_up_to_z():
    assert [check_answer(f"The answer is ({letter}).", "Z", "choice") for letter in "ZK"] == [True, False]


def test_an_exact_result_is_whole_and_unquoted():
    assert check_answer("The answer is St. Louis.", "st. louis", "exact")
    assert check_answer("答案是《红楼梦》。", ["石头记", "红楼梦"], "exact")
    assert check_answer("The answer is St. Louis.", "Louis", "exact") is False


def formula(chance, depth=0):
    """LaTeX of any kind, whether or not it means anything."""
    leaves = ["7", "0.25", ".5", "-3", "1,000", "x", r"\pi", r"\text{ east}", "2:30", "1011_2", "甲", r"5\%", "B", "4!"]
    if depth > 2 or chance.random() < 0.3:
        return chance.choice(leaves)
    shapes = [
        r"\frac{@}{@}",
        r"\sqrt[@]{@}",
        "@^{@}",
        "@ = @",
        "(@, @]",
        r"\{@ \mid @\}",
        r"\begin{pmatrix} @ \\ @ \end{pmatrix}",
        "@ 或 @",
        r"@ \mbox{ and } @",
        r"\sum_{@}^{\infty} @",
        r"$@$; @",
        r"@ \approx @",
    ]
    left, middle, right = chance.choice(shapes).split("@")
    return left + formula(chance, depth + 1) + middle + formula(chance, depth + 1) + right


def test_any_gold_that_is_boxed_as_it_stands_is_right():
    for seed in range(1000):
        gold = formula(random.Random(seed))
        assert check_answer(f"First 12 and then 5.\nSo it is $\\boxed{{{gold}}}$.", gold), gold


def exact_value(chance):
    """A spelling, and its value as a fraction times a root that is not whole."""
    a, b = chance.randint(2, 9), chance.choice([30, 31, 70, 71, 500, 502])
    return chance.choice(
        [
            (f"1/{a * 10**6 + b}", (Fraction(1, a * 10**6 + b), 1)),
            (rf"\frac{{1}}{{{a}^{{{b}}}}}", (Fraction(1, a**b), 1)),
            (f"{a}^{{-{b}}}", (Fraction(1, a**b), 1)),
            (f"1 + {a}^{{-{b}}}", (1 + Fraction(1, a**b), 1)),
            (rf"\frac{{1}}{{{b}!}}", (Fraction(1, math.factorial(b)), 1)),
            (f"{a}^{{{b}}} + 1", (a**b + 1, 1)),
            (f"{a}^{{{b}}}", (a**b, 1)),
            (rf"\frac{{\sqrt{{2}}}}{{{a}^{{{b}}}}}", (Fraction(1, a**b), 2)),
            (rf"\sqrt{{\frac{{2}}{{{a}^{{{2 * b}}}}}}}", (Fraction(1, a**b), 2)),
        ]
    )


@pytest.mark.parametrize(
    "within", ["@", "x = @", "(5, @, 1)", r"\{0, @\}", r"\begin{pmatrix} @ \\ 1 \end{pmatrix}", "(@)x", "x > @"]
)
def test_two_exact_values_are_equal_only_if_they_are(within):
    for seed in range(40):
        chance = random.Random(seed)
        (answer, value), (gold, gold_value) = exact_value(chance), exact_value(chance)
        verdict = check_answer(rf"\boxed{{{within.replace('@', answer)}}}", within.replace("@", gold))
        assert verdict is (value == gold_value), (answer, gold)


def rows_of(name):
    return list(map(json.loads, shared(name).read_text().splitlines()))


@pytest.mark.parametrize(("name", "method"), [("maths", "math"), ("choice", "choice")])
def test_a_build_gives_each_shared_case_its_verdict(site, name, method):
    rows = rows_of(f"cases/answers/{name}.jsonl")
    right = [f"{row['prompt']}\n{row['response']}" for row in rows if row.pop("is_right")]
    site.write(TEACHER, rows)
    site.recipe(f'{ONE_DOMAIN}[select]\nverify = "{method}"\n')
    site.build()
    assert site.texts() == right


def test_real_answers_agree_with_their_published_labels():
    assert all(check_answer(row["solution"], row["answer"]) for row in rows_of("real/math500.jsonl"))
    disagreeing = [
        row["answer"]
        for row in rows_of("real/qwen25_math_cot_50.jsonl")
        for answer, score in zip(row["response"], row["score"], strict=True)
        if bool(check_answer(answer, row["answer"])) != score
    ]
    assert disagreeing == [r"\text{4:30 p.m.}"] * 8  # all box that time, but their grader had the gold as "4:30p.."
    for paper in json.loads(shared("real/gaokao_gpt4_english_cloze.json").read_text())["example"]:
        label = paper["model_answer"] == paper["standard_answer"]
        assert check_answer(paper["model_output"], paper["standard_answer"], "choice") is label


def test_only_an_answer_that_states_a_wrong_result_is_rejected_in_a_pair(site):
    losers = {"甲": "I give up.", "乙": "We try a few. Then we are left with 8.", "丙": "The answer is 8.", "丁": "8"}
    site.write(TEACHER, [{"prompt": key, "responses": ["Answer: 7", bad], "gold": "7"} for key, bad in losers.items()])
    site.recipe(f'{ONE_DOMAIN}[select]\nverify = "math"\npairs = true\n')
    assert [[key for key in losers if key in pair["prompt_ids"]] for pair in pairs(site)] == [["丙"], ["丁"]]
    assert reasons(site) == ["no_result", "wrong_answer", "wrong_answer", "wrong_answer"]

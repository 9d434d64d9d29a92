"""Finding an answer's result, as teachers word it."""

import pytest

from molecule_assets.distilling.answers.maths import same_in_maths
from molecule_assets.distilling.answers.results import choice_result, exact_results, maths_result


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("所以x的值为-3。", "-3", "3"),
        ("答案是负3。", "-3", "3"),
        ("So 7", "7", "8"),
        (r"\boxed{2x+y-1=0}", "2x+y-1=0", "x-3y+5=0"),
        ("直线方程为 $2x+y-1=0$。", "2x+y-1=0", "x-3y+5=0"),
        ("The answer is $x = 3 + 4 = 7$.", "7", "3"),
        ("The area is 12 cm².", "12", "2"),
        ("答：3个小朋友一共有12个苹果。", "12", "3"),
        ("答：一共有十二个。", "12", "1"),
        ("答案是 2√3 厘米。", r"2\sqrt{3}", "2"),
        ("答：面积是 4π 平方米。", r"4\pi", "4"),
        ("答案是3万。", "30000", "3"),
        ("The answer is 1.5 million.", "1500000", "1.5"),
        ("The answer is 2 1/2 cups.", "2.5", "2"),
        ("The answer is 3 × 10^8 m/s", "300000000", "3"),
        ("### Final Answer\n42\n\nChecked in 2 ways.", "42", "2"),
        ("答案是一百二。", "120", "102"),
        ("答案是三分之一。", "1/3", "3"),
        (r"\boxed{12}. Wait, that's wrong: it comes to 15.", "15", "12"),
        ("答案是12。等等，不对，应该是15。", "15", "12"),
        ("The answer is 18. Wait, let me check: 18 / 2 = 9. Yes.", "18", "9"),
        (r"The roots are $\boxed{2}$ and $\boxed{3}$.", "3, 2", "3"),
        (r"First \boxed{4}, and doubling it gives \boxed{8}.", "8", "4, 8"),
        ("The answer is 2 or 3.", "x = 2 or x = 3", "2"),
        ("答案是 2 或 300。", "2, 300", "2300"),
        ("So she has **18** apples after 3 days.", "18", "3"),
        ("So she has 18 apples (that is, 3 bags).", "18", "3"),
    ],
)
def test_a_maths_result_matches_its_gold_and_no_other(answer, right, wrong):
    assert [same_in_maths(maths_result(answer), maths_result(gold)) for gold in (right, wrong)] == [True, False]


def test_a_denied_number_is_no_result():
    assert maths_result("The answer is not 12, it is 15.") is None


def test_a_number_that_the_question_gave_is_not_taken_for_the_result():
    assert maths_result("So she has 18 apples after 3 days.", "She picks 6 a day for 3 days. How many?") == "18"


@pytest.mark.parametrize(
    ("answer", "letters"),
    [
        ("The answer is B because it floats.", "B"),
        ("Answer: B since the others fail, unlike D", "B"),
        ("I think it's (C) Paris.", "C"),
        ("The answer is b.", "B"),
        ("The answer is A and C.", "AC"),
        *((answer, None) for answer in ("The answer is not A.", "不能选A", "答案是A或B", "Answer: A cat does.")),
    ],
)
def test_the_chosen_letters(answer, letters):
    assert choice_result(answer) == letters


def test_an_exact_result_is_whole_and_unquoted():
    assert exact_results("The answer is St. Louis.")[0] == "st. louis"
    assert exact_results("答案是《红楼梦》。")[0] == "红楼梦"

"""`check_answer` as a reward: what a trainer's threads and processes do to it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from molecule_assets import MoleculeError, check_answer


def python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()


def test_it_loads_no_heavy_library_into_the_trainer():
    script = (
        "import sys\nfrom molecule_assets import check_answer\n"
        "print(check_answer('It is $\\\\sqrt{4}$.', '2'), *{'dagster', 'numpy', 'sympy', 'torch'} & set(sys.modules))"
    )
    assert python(script) == ["True"]


def test_threads_get_their_own_verdicts_and_one_endless_answer_stops_no_other():
    answers = [r"\boxed{9^{9^{9}}}", *(rf"\boxed{{\sqrt{{{number * number}}}}}" for number in range(2, 60))]
    golds = [2, *(number + number % 2 for number in range(2, 60))]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(check_answer, answers, golds)) == [None, *(number % 2 == 0 for number in range(2, 60))]


def test_forked_processes_get_their_own_verdicts():
    script = (
        "import multiprocessing\nfrom molecule_assets import check_answer\n"
        "check_answer('$\\\\sqrt{4}$', 2)\n"
        "cases = [('$\\\\sqrt{%d}$' % n**2, n + n % 2) for n in range(3, 43)]\n"
        "pool = multiprocessing.get_context('fork').Pool(2)\n"
        "print(*pool.starmap(check_answer, cases))\n"
        "pool.close(), pool.join()  # to terminate it could hang, since a job in the background may ignore SIGTERM"
    )
    assert python(script) == ["False", "True"] * 20


@pytest.mark.parametrize(
    ("gold", "verdict"),
    [(0, False), (7.0, True), (np.int64(7), True), (np.array(["7"]), True), (None, None), ("", None), (np.nan, None)],
)
def test_a_gold_may_be_what_a_table_gives(gold, verdict):
    assert check_answer("The answer is 7.", gold) is verdict


def test_a_mistaken_call_says_what_to_pass():
    with pytest.raises(MoleculeError, match=r'answer\[-1\]\["content"\]'):
        check_answer([{"role": "assistant", "content": "7"}], "7")
    with pytest.raises(MoleculeError, match='Use "math", "choice" or "exact"'):
        check_answer("7", "7", "maths")

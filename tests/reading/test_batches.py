import pytest

from molecule_assets import MoleculeError
from tests.support import ONE_DOMAIN

FOLDER = "data/teacher_math"


def request(number, prompt):
    return {"custom_id": f"request-{number}", "body": {"messages": [{"role": "user", "content": prompt}]}}


def result(number, answer, finish="stop"):
    choice = {"message": {"role": "assistant", "content": answer}, "finish_reason": finish}
    return {
        "custom_id": f"request-{number}",
        "response": {"status_code": 200, "body": {"choices": [choice]}},
        "error": None,
    }


def two_jobs(site):
    for job in "ab":
        site.write(f"{FOLDER}/{job}_in.jsonl", [request(1, f"{job}?")])
        site.write(f"{FOLDER}/{job}_out.jsonl", [result(1, f"{job}!")])


def test_the_join_follows_changes_to_either_file(site):
    site.write(f"{FOLDER}/in.jsonl", [request(1, "一"), request(2, "二"), request(3, "三")])
    site.write(f"{FOLDER}/out.jsonl", [result(3, "", "content_filter"), result(2, "two")])
    ledger = site.build().manifest["domains"]["math"]
    assert site.texts() == ["二\ntwo"]
    assert site.drops() == [(f"{FOLDER}/in.jsonl", 1, "unanswered"), (f"{FOLDER}/out.jsonl", 1, "filtered")]
    assert ledger["read"] == 3
    site.append(f"{FOLDER}/out.jsonl", [result(1, "one")])
    site.build()
    assert site.texts() == ["二\ntwo", "一\none"]
    site.write(f"{FOLDER}/in.jsonl", [request(1, "壹"), request(2, "二"), request(3, "三")])
    site.build()
    assert site.texts() == ["二\ntwo", "壹\none"]


def test_a_request_file_beside_the_results_is_found_though_no_domain_lists_it(site):
    site.write("data/requests.jsonl", [request(1, "一"), request(2, "二")])
    site.write("data/teacher_math.jsonl", [result(1, "one")])
    site.build()
    assert (site.texts(), site.drops()) == (["一\none"], [("data/requests.jsonl", 2, "unanswered")])
    assert not any("belongs to no domain" in notice for notice in site.notices)


def test_results_and_their_error_file_share_one_request_file(site):
    site.write(f"{FOLDER}/in.jsonl", [request(1, "一"), request(2, "二")])
    site.write(f"{FOLDER}/out.jsonl", [result(1, "one")])
    site.write(f"{FOLDER}/errors.jsonl", [{"custom_id": "request-2", "response": None, "error": {"message": "no"}}])
    site.build()
    assert site.drops() == [(f"{FOLDER}/errors.jsonl", 1, "failed")]


def test_jobs_that_reuse_ids_stop_the_build_until_the_recipe_pairs_them(site):
    two_jobs(site)
    with pytest.raises(MoleculeError, match=r'(?s)request-1 is in several request files.*requests = "\.\.\."'):
        site.build()
    pairs = ", ".join(f'{{ path = "{FOLDER}/{job}_out.jsonl", requests = "{FOLDER}/{job}_in.jsonl" }}' for job in "ab")
    site.recipe(ONE_DOMAIN + f'teacher = [{pairs}, "{FOLDER}"]')
    site.build()
    assert (site.texts(), site.drops()) == (["a?\na!", "b?\nb!"], [])


def test_jobs_in_folders_of_their_own_need_no_settings(site):
    for job in "ab":
        site.write(f"{FOLDER}/{job}/in.jsonl", [request(1, f"{job}?")])
        site.write(f"{FOLDER}/{job}/out.jsonl", [result(1, f"{job}!")])
    site.build()
    assert site.texts() == ["a?\na!", "b?\nb!"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"out": [result(1, "a")]}, "no request file beside it"),
        ({"in": [request(1, "a")], "out": [result(1, "a"), result(2, "b")]}, "request-2 is not in"),
        ({"in": [request(1, "a")], "out": [result(1, "a"), result(1, "b")]}, "two answers"),
        ({"in": [request(1, "a"), request(1, "b")], "out": [result(1, "a")]}, "two different requests"),
        ({"in": [request(1, "a")], "out": [result(1, "a", "length")], "out2": [result(1, "b")]}, "also answers"),
    ],
)
def test_a_pairing_that_could_be_wrong_is_never_made(site, files, cause):
    for name, rows in files.items():
        site.write(f"{FOLDER}/{name}.jsonl", rows)
    with pytest.raises(MoleculeError, match=cause):
        site.build()


def test_another_domain_s_results_in_the_same_folder_count_as_rivals(pair):
    pair.write("data/requests.jsonl", [request(1, "a?")])
    pair.write("data/teacher_math.jsonl", [result(1, "a!")])
    pair.write("data/teacher_code.jsonl", [result(1, "b!")])
    with pytest.raises(MoleculeError, match="also answers"):
        pair.build()


def test_an_empty_prompt_is_dropped_as_it_is_on_one_line(site):
    site.write(f"{FOLDER}/in.jsonl", [request(1, " "), request(2, "二")])
    site.write(f"{FOLDER}/out.jsonl", [result(1, "one"), result(2, "two")])
    site.build()
    assert site.texts() == ["二\ntwo"]
    assert site.drops() == [(f"{FOLDER}/out.jsonl", 1, "no_prompt")]

"""Whether anything says that an answer is unfinished or bad. Only the stop reasons listed as good are accepted."""

from molecule_assets.core.records import Drop
from molecule_assets.core.redaction import excerpt, speaks_of_credentials
from molecule_assets.reading.shapes.values import Row, Unusable, as_row, from_cell

# The first with a value decides: beside a finish_reason, vLLM's stop_reason is only the string that it stopped at.
STOP_KEYS = (
    *("finish_reason", "finishreason", "done_reason", "completionreason", "completion_reason", "finish_details"),
    *("stop_reason", "stopreason", "stop_type", "native_finish_reason", "finish_type"),
)
DETAIL_KEYS = ("meta_info", "meta", "metadata", "response_metadata", "generation_info", "details", "info", "extra")
GOOD_STOPS = frozenset(
    "stop stopped end end_turn stop_sequence stop_word word eos eos_token endoftext end_of_text tool_call "
    "tool_calls tool_use function_call complete completed finish finished done normal success ok".split()
)
UNKNOWN_STOPS = frozenset({"", "none", "nan", "n/a"})  # how tables write that there is no value
# The reason in the ledger, by a word in the provider's. Any other is `failed`.
STOP_FAULTS = {
    "truncated": ("length", "max_", "limit", "window", "pause", "repetition", "incomplete", "in_progress", "null"),
    "filtered": ("filter", "safety", "sensitive", "recitation", "block", "prohibited", "spii", "guardrail"),
    "refused": ("refus",),
    "canceled": ("cancel",),
    "expired": ("expired",),
}
BAD_STATUSES = frozenset(
    "failed failure error errored incomplete in_progress queued cancelled canceled aborted timeout expired "
    "truncated".split()
)
FINISHED_FLAGS = ("done", "finished", "is_finished", "is_complete", "completed")
TRUNCATED_FLAGS = ("truncated", "is_truncated", "stopped_limit")
ABOUT_STOPPING = frozenset({*STOP_KEYS, *DETAIL_KEYS, *FINISHED_FLAGS, *TRUNCATED_FLAGS, "status", "status_code"})
# True or false, of the answer. The first two judge the last answer alone, as in KTO.
LAST_ANSWER_VERDICTS = ("label", "kto_tag")
VERDICT_KEYS = (
    *LAST_ANSWER_VERDICTS,
    *("is_correct", "correct", "correctness", "correctness_math_verify", "acc", "pass", "passed"),
    *("is_good", "is_valid", "is_safe", "is_chosen", "accepted"),
)
MAY_BE_THE_ANSWER = ("label", "correct")  # as a class or an option's place, so that 0 says nothing against it
BAD_FLAGS = {"chosen": False, "rejected": True, "is_rejected": True, "refusal": True}
BAD_WORDS = frozenset({"wrong", "incorrect", "undesirable", "rejected"})
ABOUT_VERDICTS = frozenset({*VERDICT_KEYS, *BAD_FLAGS, *DETAIL_KEYS})


def require_finished(holder: Row) -> None:
    """Drop an answer that the teacher did not end of its own accord. `holder` is a row, a response or a message."""
    if ABOUT_STOPPING.isdisjoint(holder):
        return
    if str(code := holder.get("status_code") or 200).partition(".")[0] != "200":
        raise http_error(code, holder.get("error") or holder.get("message"))
    require_good_stop(holder)
    if isinstance(status := holder.get("status"), str) and status.strip().lower() in BAD_STATUSES:
        why = holder.get("incomplete_details")
        raise _stopped(str(why["reason"]) if isinstance(why, dict) and why.get("reason") else status)
    for place in _with_its_details(holder):
        for key in FINISHED_FLAGS:
            if truth_of(place.get(key)) is False:
                raise Unusable("truncated", f"the teacher had not finished: {key} is false")
        for key in TRUNCATED_FLAGS:
            if truth_of(place.get(key)):
                raise Unusable("truncated", f"the teacher stopped early: {key} is true")


def require_good_stop(holder: Row) -> None:
    """The part of `require_finished` that holds for a document too."""
    if reason := stop_reason_of(holder):
        if reason.lower().rpartition(".")[2].removeprefix("finish_reason_") not in GOOD_STOPS:
            raise _stopped(reason)
        if isinstance(native := holder.get("native_finish_reason"), str) and names_a_fault(native):
            raise _stopped(native)


def names_a_fault(reason: str) -> bool:
    return reason.lower() in BAD_STATUSES or _stopped(reason).drop.reason != "failed"


def stop_reason_of(holder: Row) -> str | None:
    if ABOUT_STOPPING.isdisjoint(holder):
        return None
    for place in _with_its_details(holder):
        for key in STOP_KEYS:
            reason = place.get(key)
            if isinstance(reason, dict):
                reason = reason.get("type") or reason.get("reason")
            if isinstance(reason, list) and len(reason) == 1:
                reason = reason[0]
            if type(reason) is int:  # a stop token's id, or Google's enum, in which 1 is STOP
                return "stop" if key.startswith("stop") or reason == 1 else f"{key} {reason}"
            if isinstance(reason, str) and reason.strip().lower() not in UNKNOWN_STOPS:
                return reason.strip()
    return None


def verdict_against(holder: Row, answer: str = "") -> Drop | None:
    """A label that is the answer itself is a class and no verdict. So is one among a row's details."""
    if ABOUT_VERDICTS.isdisjoint(holder):
        return None
    for place in _with_its_details(holder):
        for key in VERDICT_KEYS:
            if key in place and verdict_of(key, place[key]) is False:
                if not (key in MAY_BE_THE_ANSWER and (place is not holder or is_a_bare_no(answer))):
                    return Drop("marked_bad", f"{key} is {str(place[key]).lower()}")
    for key, bad in BAD_FLAGS.items():
        if holder.get(key) is bad:
            return Drop("marked_bad", f"{key} is {str(bad).lower()}")
    return None


def verdict_of(key: str, value: object) -> bool | None:
    """What a value under one of `VERDICT_KEYS` says of the answer, if anything."""
    word = str(value).strip().lower() if isinstance(value, str | int | float) else ""
    if key == "label":
        return {"desirable": True, "undesirable": False}.get(word, truth_of(value))
    if key not in MAY_BE_THE_ANSWER and word in ("0", "1", "0.0", "1.0"):
        return word[0] == "1"
    return False if word in BAD_WORDS else {"yes": True, "no": False}.get(word, truth_of(value))


def is_a_bare_no(answer: str) -> bool:
    return len(answer) < 10 and answer.strip(" \n.").lower() in ("false", "no")


def truth_of(value: object) -> bool | None:
    """True or false, also as a table's cell spells it."""
    if isinstance(value, str) and len(value) < 8:
        return {"true": True, "false": False}.get(value.strip().lower())
    return value if isinstance(value, bool) else None


def http_error(status: object, error: object) -> Unusable:
    return Unusable("http_error", f"status {excerpt(str(status), 40)}: {message_of(error, status)}")


def message_of(error: object, status: object = None) -> str:
    """A server that refuses a key often repeats it, in any form. So no message that has to do with one is kept."""
    if speaks_of_credentials(f"{status} {error}"):
        return "its message is about credentials, and is not quoted"
    while isinstance(error, dict):
        inner = error.get("error") or error.get("message") or error.get("errorMessage")
        if not inner:
            break
        error = inner
    return excerpt(str(error or "no message"), 200)


def _with_its_details(holder: Row) -> list[Row]:
    details = (from_cell(holder[key]) for key in DETAIL_KEYS if key in holder)
    return [holder, *(as_row(detail, "the details") for detail in details if isinstance(detail, dict))]


def _stopped(reason: str) -> Unusable:
    lowered = reason.lower()
    fault = next((fault for fault, words in STOP_FAULTS.items() if any(word in lowered for word in words)), "failed")
    return Unusable(fault, f"the teacher stopped with: {excerpt(reason, 60)}")

"""Every reason for which a ledger lists a record, by the step that gives it, in the order in which a record goes."""

REASONS = {
    "Unreadable": {
        "bad_json": "The line is not JSON",
        "bad_row": "The row does not fit its table",
        "bad_encoding": "The bytes are not text in the file's encoding",
        "bad_record": "A value is not of the type that its key needs",
        "unknown_shape": "Its keys fit no known shape of record",
        "no_request": "It is a batch result whose request was not found",
        "too_large": "It is over 64 MiB",
        "too_deep": "It is nested over 200 deep",
        "incomplete": "The last line is still being written. It is read once it is finished",
        "templated_prompt": "The prompt has control tokens that cannot be taken apart",
        "templated_answer": "The answer has control tokens that cannot be taken apart, or repeats the prompt",
        "missing_context": "Part of the prompt is stored with the provider",
        "scanned": "The PDF's page is a picture, with no text",
        "bad_text_layer": "The text of the PDF's page is not what it shows",
        "stacked_formula": "The PDF's page has a formula that cannot be put on one line",
    },
    "Nothing to train on": {
        "empty": "It has no text",
        "no_prompt": "It has nothing that a user asks",
        "no_answer": "It has no answer",
        "non_text": "It holds an image, a sound or a file",
        "no_main_text": "The page has nothing but navigation",
        "not_a_page": "The crawl's record is not a page of text",
        "above_header": "It stands above the table's header",
        "hidden_sheet": "The workbook has hidden sheets, which are not read",
        "unanswered": "It is a prompt with no answer",
        "gold_only": "It is a row of an answer key",
        "prompt": "It is a prompt to ask. Its answers are records of their own",
        "request": "It is a row of a batch file that ask wrote",
        "judgement": "It is a judge's score",
        "no_score": "It is a judge's reply that holds no score",
        "other_sample": "Another answer to the same prompt is used, since [select] is not set",
    },
    "The teacher failed": {
        "truncated": "The teacher ran out of tokens",
        "filtered": "The provider's content filter stopped it",
        "refused": "The teacher refused",
        "failed": "The request failed",
        "http_error": "The server answered with an error",
        "bad_tool_call": "The teacher's tool call is malformed",
        "expired": "The batch expired before it was answered",
        "canceled": "The batch was cancelled before it was answered",
        "marked_bad": "Its file marks the answer as bad",
    },
    "Unusable audio": {
        "missing_field": "The row lacks something that its task needs",
        "unknown_task": "Its task is not one of ours",
        "audio_missing": "Its audio file is not there",
        "audio_empty": "Its audio holds no samples",
        "audio_corrupt": "Its audio cannot be decoded",
        "audio_needs_extra": "Its audio's format needs the audio extra",
        "audio_command": "Its audio is the output of a command, which is never run",
        "unsupported_audio": "Its audio is kept in a way that is not read",
        "bad_segment": "Its times or its channel are not within its audio",
        "audio_too_short": "Its audio is too short to encode",
        "audio_too_long": "Its audio is over speech.max_seconds",
        "no_reference": "It has no other clip to be its reference voice",
    },
    "Filtered": {
        "pii": "Its transcript holds personal data, and so does its audio",
        "blocked": "filter.blocked lists its id",
        "benchmark": "It overlaps a benchmark",
        "too_short": "It is under filter.min_chars",
        "too_long": "It is over filter.max_chars or, in a shard of examples, over that shard's max_length",
        "repetitive": "It is over filter.max_repetition",
        "language": "It is not in one of filter.languages",
        "quality": "It fails a threshold of filter.quality",
        "where": "It fails a condition of filter.where",
        "user_filter": "filter.function returned false, or prepare returned no row",
        "source_dropped": "The prompt or the document that it came from is dropped",
        "over_limit": "It is beyond its source's limit",
        "unjudged": "It lacks a judge's score",
    },
    "Failed the check": {
        "wrong_answer": "Its result is not the gold, or not the majority's",
        "no_result": "It gives no result that select.verify can read",
        "unchecked": "It has no gold that select.verify can use",
        "check_timeout": "select.verify ran out of time on it. A later build tries again",
        "pass_rate": "Its prompt is outside select.pass_rate",
    },
    "Copies": {
        "duplicate": "An earlier record has the same text",
        "near_duplicate": "An earlier record has nearly the same text",
    },
    "Held out": {
        "test_split": "It is in a test split",
        "held_out": "It matches a validation or test record",
    },
    "Not chosen": {
        "not_chosen": "It is not among the select.keep best answers to its prompt",
    },
    "Makes no example": {
        "no_labels": "No assistant turn is marked for training",
        "template_refused": "The model's chat template raised an error on it, or left part of it out",
        "same_answers": "Its chosen and its rejected answer have the same tokens",
        "code_in_text": "Its text spells one of the tokenizer's speech codes",
    },
}
OTHER_STEP = "Other"
_STEPS = {reason: step for step, reasons in REASONS.items() for reason in reasons}


def step_of(reason: str) -> str:
    return _STEPS.get(reason, OTHER_STEP)


def meaning_of(reason: str) -> str:
    return REASONS.get(step_of(reason), {}).get(reason, "")

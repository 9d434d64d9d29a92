"""vLLM's `prompt_logprobs`: the request for a window, and its reply as scores."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from molecule_assets.distilling.logprobs.windows import Scores, Window
from molecule_assets.release.distributions import LogprobForm

ROUTE = "/completions"
MOST_MASS = 1.05  # values in bfloat16 may add up to a little over 1


class Logprob(msgspec.Struct, frozen=True):
    logprob: float
    decoded_token: str | None = None


Entries = list[dict[int, Logprob] | None]  # entry t has the distribution of token t, and that token itself


class NotTheWindow(ValueError):
    """The reply is not of the ids that were sent, each at its place."""


def request_body(model: str, window: Window, form: LogprobForm) -> bytes:
    body = {"model": model, "prompt": window.ids.tolist(), "max_tokens": 1, "prompt_logprobs": form.top_k}
    return msgspec.json.encode(body)


def is_a_completion(choice: dict[str, Any]) -> bool:
    return "text" in choice or "prompt_logprobs" in choice


def entries_in(response: dict[str, Any], window: Window) -> Entries:
    try:
        entries = msgspec.convert(response["choices"][0].get("prompt_logprobs"), Entries, str_keys=True)
    except msgspec.ValidationError:
        raise NotTheWindow("has no prompt_logprobs as vLLM gives them") from None
    if len(entries) != len(window.ids):
        raise NotTheWindow(f"has {len(entries):,} distributions for {len(window.ids):,} ids")
    return entries


def scores_of(entries: Entries, window: Window, form: LogprobForm) -> Scores:
    """An id of a padded embedding goes to the rest, and an id of no mass takes its place."""
    ids = np.empty((len(window.positions), form.width), np.int64)
    logprobs = np.full(ids.shape, -np.inf)
    loss = 0.0
    for row, (position, real) in enumerate(
        zip(window.positions.tolist(), window.ids[window.positions].tolist(), strict=True)
    ):
        entry = entries[position] or {}
        if real not in entry or len(entry) < form.width:
            raise NotTheWindow(f"lacks the id that was sent at place {position:,}, or its top {form.width}")
        loss -= entry[real].logprob
        top = sorted(
            ((found.logprob, token) for token, found in entry.items() if 0 <= token < form.vocab_size), reverse=True
        )
        logprobs[row, : len(top)], ids[row, : len(top)] = zip(*top[: form.width], strict=True)
        if len(top) < form.width:
            ids[row, len(top) :] = np.setdiff1d(np.arange(form.width), ids[row, : len(top)])[: form.width - len(top)]
    mass = np.exp(np.minimum(logprobs, 1)).sum(axis=1)
    if not (mass <= MOST_MASS).all():
        raise NotTheWindow("has values that are not log-probabilities, since they add up to more than 1")
    rest = np.log(np.maximum(1 - mass, 1e-30))
    return Scores(loss, form.pack_top_k(ids, logprobs, rest).tobytes())


def first_other_spelling(entries: Entries, spellings: Callable[[int], set[str]]) -> tuple[int, str] | None:
    """An id that the server spells otherwise. Only ASCII is compared, since its versions differ on the rest."""
    texts = (found.decoded_token for entry in entries for found in (entry or {}).values())
    if all(text is None or text.startswith("token_id:") for text in texts):
        raise NotTheWindow("spells no token, so its vocabulary cannot be checked")
    for entry in entries:
        for token, found in (entry or {}).items():
            text = (found.decoded_token or "").strip()
            if text and text.isascii() and not text.startswith("token_id:"):
                ours = spellings(token)
                if text not in ours and not any("\ufffd" in spelling for spelling in ours):
                    return token, text
    return None

"""Score windows with a transformers model. It imports torch, so import it only on a worker that is to load one.

A batch's shape depends on its windows' own lengths, and a short batch is filled with copies. So a window's scores do
not depend on its neighbours, although a matrix product may round differently at another shape.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from molecule_assets.core.errors import MoleculeError
from molecule_assets.distilling.logprobs.windows import Scores, Window
from molecule_assets.engine.models.gpus import best_device
from molecule_assets.engine.models.pretrained import load_pretrained
from molecule_assets.release.distributions import LogprobForm

FIX = "Set logprobs.model to a whole causal language model."
BATCH_TOKENS = {"cpu": 256, "cuda": 8192}
LOGITS_AT_ONCE = 1 << 24
CLASSES_IN_A_DOUBLING = 16  # of length, so that padding is about 2% of a batch


class Scorer:
    def __init__(self, folder: Path, form: LogprobForm, context: int) -> None:
        self._context = context
        self._form = form
        self._device = best_device()
        dtype = torch.float32 if self._device.type == "cpu" else "auto"
        self._model = load_pretrained(
            AutoModelForCausalLM, folder, dtype, self._device, what="a causal language model", fix=FIX
        )
        self._decoder = self._model.get_decoder()
        self._fewer_rows: dict[int, int] = {}  # for each width whose full batch did not fit in memory
        self._require_the_same_logits(folder)

    @property
    def ran_short_of_memory(self) -> bool:
        return bool(self._fewer_rows)

    def score(self, windows: Sequence[Window]) -> Iterator[tuple[Window, Scores]]:
        classes = defaultdict(list)
        for window in windows:
            classes[min(_width_for(len(window.ids) - 1), self._context)].append(window)  # the last is only predicted
        for width, waiting in sorted(classes.items()):
            while waiting:
                rows = self._fewer_rows.get(width) or max(1, BATCH_TOKENS[self._device.type] // width)
                scores = self._score_if_it_fits(waiting[:rows], rows, width)
                if scores is None:
                    self._halve(rows, width)
                else:
                    yield from zip(waiting, scores, strict=False)
                    waiting = waiting[rows:]

    @torch.inference_mode()
    def _score_if_it_fits(self, windows: list[Window], rows: int, width: int) -> list[Scores] | None:
        """Padding needs no mask: it follows the window, and the model is causal."""
        batch = np.zeros((rows, width), np.int64)
        for row, window in zip(batch, windows, strict=False):
            row[: len(window.ids) - 1] = window.ids[:-1]
        batch[len(windows) :] = batch[0]
        try:
            output = self._decoder(input_ids=torch.from_numpy(batch).to(self._device), use_cache=False)
            states = output.last_hidden_state
            return [self._reduced(output, hidden, window) for hidden, window in zip(states, windows, strict=False)]
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
                return None
            raise

    def _halve(self, rows: int, width: int) -> None:
        torch.cuda.empty_cache()
        if rows == 1:
            raise MoleculeError(
                f"The teacher ran out of memory on a single window of {width:,} tokens. Finished records are kept. "
                "Lower context or workers under [logprobs] in molecule.toml, and build again."
            )
        self._fewer_rows[width] = rows // 2

    def _reduced(self, output: Any, hidden: Tensor, window: Window) -> Scores:
        """The logits of a few positions at a time, of which only what is stored is kept."""
        form = self._form
        random = np.random.default_rng(int.from_bytes(window.name))
        loss, rows, lengths = 0.0, [], []
        step = max(1, LOGITS_AT_ONCE // form.vocab_size)
        for start in range(0, len(window.positions), step):
            positions = window.positions[start : start + step]
            logprobs = self._logits(output, hidden[torch.from_numpy(positions - 1)]).float().log_softmax(-1)
            real = torch.from_numpy(window.ids[positions]).to(self._device)
            loss -= logprobs.gather(1, real[:, None]).sum().item()
            if form.draws:
                its_lengths, entries = form.pack_draws(_drawn(logprobs, form, random))
                lengths.append(its_lengths.tobytes())
                rows.append(entries.tobytes())
            else:
                rows.append(form.pack_top_k(*_top_k(logprobs, form)).tobytes())
        if not np.isfinite(loss):
            raise MoleculeError("molecule.toml: logprobs.model gives logits that are not finite. Check its weights.")
        return Scores(loss, b"".join(rows), b"".join(lengths))

    def _logits(self, output: Any, hidden: Tensor) -> Tensor:
        """By the model's own `forward`, which may scale or cap them, with a decoder that only gives back `hidden`."""
        output.last_hidden_state = hidden[None]
        self._decoder.forward = lambda *arguments, **options: output
        try:
            ids = torch.zeros((1, len(hidden)), dtype=torch.long, device=self._device)
            return self._model(input_ids=ids, use_cache=False).logits[0]
        finally:
            del self._decoder.forward

    @torch.inference_mode()
    def _require_the_same_logits(self, folder: Path) -> None:
        ids = torch.arange(1, 5, device=self._device)[None]
        whole = self._model(input_ids=ids, use_cache=False).logits[0]
        output = self._decoder(input_ids=ids, use_cache=False)
        hidden = getattr(output, "last_hidden_state", None)
        if hidden is None or not torch.allclose(self._logits(output, hidden[0]), whole, 0.02, 0.1, equal_nan=True):
            raise MoleculeError(
                f"{folder}: this kind of model does not let its logits be made a few at a time. Serve it with vLLM, "
                "and set teacher under [logprobs]."
            )


@lru_cache(maxsize=1)
def load_scorer(folder: Path, form: LogprobForm, context: int, digests: tuple[str, ...], threads: int) -> Scorer:
    """Once in a worker, for as long as the files have these `digests`."""
    torch.set_num_threads(threads)
    return Scorer(folder, form, context)


def _width_for(length: int) -> int:
    step = max(4, (1 << length.bit_length()) // (2 * CLASSES_IN_A_DOUBLING))
    return -(-length // step) * step


def _top_k(logprobs: Tensor, form: LogprobForm) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ids, their log-probabilities, and that of the rest, in which the ids of padded embeddings always are."""
    values, ids = logprobs[:, : form.vocab_size].topk(form.width, sorted=False)
    rest = logprobs.scatter_(1, ids, -torch.inf).logsumexp(-1)
    return ids.cpu().numpy(), values.cpu().numpy(), rest.cpu().numpy()


def _drawn(logprobs: Tensor, form: LogprobForm, random: np.random.Generator) -> np.ndarray:
    """The sums are in float64, or the many unlikely ids would be rounded away."""
    sums = logprobs[:, : form.vocab_size].exp().cumsum(-1, dtype=torch.float64)
    shares = torch.from_numpy(random.random((len(sums), form.width))).to(sums.device)
    return torch.searchsorted(sums, shares * sums[:, -1:], right=True).clamp_(max=sums.shape[1] - 1).cpu().numpy()

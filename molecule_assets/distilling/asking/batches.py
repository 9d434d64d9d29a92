"""`ask --write-batch`: what is still wanted, as files for OpenAI's batch API and those that copy it."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec.structs import replace

from molecule_assets.core.errors import MoleculeError
from molecule_assets.distilling.asking.budget import Budget
from molecule_assets.distilling.asking.costs import cost_to_reserve
from molecule_assets.distilling.asking.journal import Journal
from molecule_assets.distilling.asking.requests import HOW_IT_TRAVELS, Wanted, body_of_sample
from molecule_assets.reading.asked_batch_rows import KeptRequest, custom_id_of
from molecule_assets.reading.discovery.answers import kept_requests_path
from molecule_assets.recipe.project import Project
from molecule_assets.store.atomic import drafting

MOST_REQUESTS, MOST_BYTES = 50_000, 190_000_000  # in a file. OpenAI takes 200 MB
BATCH_FILES = "*.batch-*.jsonl"


def require_no_batches(folder: Path) -> None:
    earlier = next(folder.glob(BATCH_FILES), None)
    if earlier:
        raise MoleculeError(f"{earlier}: is an earlier batch, which could be paid for twice. Choose another folder.")


def write_batches(
    project: Project, folder: Path, domain: str, teacher: str, wanted: Iterable[Wanted], budget: Budget
) -> dict[Path, int]:
    """One teacher's requests for one domain, up to the caps. Returns how many each file has."""
    written: dict[Path, int] = {}
    with closing(Journal(kept_requests_path(project, domain))) as kept:
        lines = _lines(project, teacher, wanted, budget, kept)
        line = next(lines, None)
        while line:
            path = folder / f"{domain}.{teacher}.batch-{len(written) + 1:03}.jsonl"
            with drafting(folder, ".") as draft:
                with draft.open(path.name) as file:
                    written[path] = size = 0
                    while line and written[path] < MOST_REQUESTS and (size + len(line) <= MOST_BYTES or not size):
                        file.write(line)
                        written[path] += 1
                        size += len(line)
                        line = next(lines, None)
                kept.sync()  # first, since a result means nothing without its request
                draft.commit_file(path.name, path)
    return written


def _lines(project: Project, teacher: str, wanted: Iterable[Wanted], budget: Budget, kept: Journal) -> Iterator[bytes]:
    settings = project.recipe.teacher(teacher)
    seen = set()
    for request in wanted:
        for sample in request.samples:
            ask = replace(request.ask, sample=sample)
            custom_id = custom_id_of(ask)
            sent = msgspec.json.decode(body_of_sample(bytes(request.body), sample))
            body = msgspec.Raw(msgspec.json.encode({key: sent[key] for key in sent if key not in HOW_IT_TRAVELS}))
            worst = cost_to_reserve(settings, len(body))
            if not budget.has_room_for(worst):
                return
            if custom_id not in seen:
                seen.add(custom_id)
                budget.reserve(worst)
                kept.append(msgspec.json.encode(KeptRequest(custom_id, body, ask, settings.price)))
                row = {"custom_id": custom_id, "method": "POST", "url": "/v1/chat/completions", "body": body}
                yield msgspec.json.encode(row) + b"\n"

"""Fetch named files of a model from the Hugging Face hub. No code is ever fetched or run.

The library reports an outage and a missing file alike, so the hub is asked which files exist.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from molecule_assets.core.errors import MoleculeError, PassingError
from molecule_assets.remote.retries import with_retries
from molecule_assets.remote.retry_after import seconds_asked_for
from molecule_assets.remote.service import RateLimited, RemoteError, error_for_status

T = TypeVar("T")
TIMEOUT_SECONDS = 60


class HubUnavailable(PassingError):
    """The hub did not answer, or failed. Trying again may help."""


class Download(NamedTuple):
    files: dict[str, Path]
    commit: str | None  # None where the hub could not confirm that these are all


def is_hub_id(name: str, local: Path) -> bool:
    """Whether `name`, which as a path would be `local`, names a repository on the hub.

    An id must have an owner, so that a mistyped folder name is an error and not a download.
    """
    return not local.exists() and not name.endswith(".json") and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) is not None


def download(hub_id: str, required: str, optional: Sequence[str], revision: str | None = None) -> Download:
    """Fetch `required`, and those of `optional` that the repository has, all from one commit.

    The commit is `revision`, or else the latest. If the hub is unavailable, a complete copy in its cache serves.
    """
    from huggingface_hub import hf_hub_download

    try:
        commit, present = _listing(hub_id)
        if revision not in (None, commit):
            commit = revision
            _, present = _listing(hub_id, revision)
    except HubUnavailable:
        cached = _from_cache(hub_id, [required, *optional], revision)
        if cached and required in cached:
            return Download(cached, cached[required].parent.name)  # the cache has a folder for each commit
        raise
    if required not in present:
        raise MoleculeError(
            f'molecule.toml: the hub\'s "{hub_id}" has no {required}. Write one with '
            "AutoTokenizer.from_pretrained(...).save_pretrained(folder), and give that folder."
        )
    files = {}
    for name in (required, *optional):
        if name in present:
            files[name] = Path(_ask(hub_id, name, partial(hf_hub_download, hub_id, name, revision=commit)))
    if revision is None:
        with suppress(HubUnavailable):  # this tells the hub's cache which commit is the latest, for offline use
            _ask(hub_id, required, partial(hf_hub_download, hub_id, required))
    return Download(files, commit)


def checkpoint_file(location: str, folder: Path, name: str) -> Path | None:
    """A file of a checkpoint, if it has one. `location` is a hub id, or else stands for `folder`."""
    if is_hub_id(location, folder):
        return download_if_present(location, name)
    return folder / name if (folder / name).is_file() else None


def download_if_present(hub_id: str, name: str) -> Path | None:
    """One file of a repository, or None if it has none. The hub is not asked if its cache knows the answer."""
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(hub_id, name)
    if cached is not None or constants.HF_HUB_OFFLINE:
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(_ask(hub_id, name, partial(hf_hub_download, hub_id, name)))
    except HubUnavailable:
        if name in _listing(hub_id)[1]:
            raise
        return None


def _listing(hub_id: str, revision: str | None = None) -> tuple[str | None, set[str]]:
    """The commit that `revision` stands for, and the names of its files."""
    from huggingface_hub import HfApi

    def request() -> tuple[str | None, set[str]]:
        info = HfApi().model_info(hub_id, revision=revision, timeout=TIMEOUT_SECONDS)
        if info.siblings is None:
            return info.sha, set(HfApi().list_repo_files(hub_id, revision=info.sha))
        return info.sha, {file.rfilename for file in info.siblings}

    return _ask(hub_id, "list of files", request)


def _from_cache(hub_id: str, names: Sequence[str], revision: str | None) -> dict[str, Path] | None:
    """Those of these files that the hub's cache has.

    It is None if the cache does not know of each whether it exists, unless the user has said to work offline.
    """
    from huggingface_hub import constants, try_to_load_from_cache

    found = {name: try_to_load_from_cache(hub_id, name, revision=revision) for name in names}
    if None in found.values() and not constants.HF_HUB_OFFLINE:
        return None
    return {name: Path(path) for name, path in found.items() if isinstance(path, str)}


def _ask(hub_id: str, what: str, request: Callable[[], T]) -> T:
    """The hub's answer, once any rate limit has been waited out."""

    def attempt() -> T:
        with _explained(hub_id, what):
            return request()

    try:
        return with_retries(attempt)
    except RemoteError as error:
        raise HubUnavailable(f'molecule.toml: the {what} of "{hub_id}" could not be fetched: {error.cause}') from None


@contextmanager
def _explained(hub_id: str, what: str) -> Iterator[None]:
    """Turn the hub library's errors into ours, which say what to do. `what` names the thing being fetched."""
    from huggingface_hub import errors

    start = f'molecule.toml: "{hub_id}" is not a folder here, and'
    try:
        yield
    except errors.GatedRepoError:
        raise MoleculeError(
            f"{start} on the hub it is gated. Accept its terms at https://huggingface.co/{hub_id}, "
            "then sign in with: hf auth login (or set HF_TOKEN)."
        ) from None
    except errors.RevisionNotFoundError:
        raise MoleculeError(
            f"molecule.lock/tokenizer: the hub's {hub_id} no longer has the commit that it names. Set tokenizer.path "
            "to a copy of a release's tokenizer/. To go on with the latest, whose ids may differ, delete that folder."
        ) from None
    except errors.RepositoryNotFoundError:
        raise MoleculeError(
            f"{start} the hub has no such repository. Correct the name. If it is private, sign in with: "
            "hf auth login (or set HF_TOKEN)."
        ) from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno:  # of this machine's disk
            raise
        refusal = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
        if isinstance(refusal, errors.HfHubHTTPError):
            status = refusal.response.status_code
            wait = seconds_asked_for(status, refusal.response.headers)
            failure = error_for_status(f"hf://{hub_id}", status, about_keys="", wait=wait)
            if isinstance(failure, RateLimited):
                raise failure from None
            if status in (401, 403):
                raise HubUnavailable(
                    f"{start} the hub refuses its {what} (HTTP {status}). Check the name, and that "
                    "your token, from hf auth login or HF_TOKEN, may read it."
                ) from None
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise HubUnavailable(
            f"{start} its {what} could not be fetched from the hub ({cause}). Nothing was kept. "
            "Check the name and the network and build again, or give a local folder."
        ) from None

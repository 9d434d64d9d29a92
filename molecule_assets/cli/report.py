"""`report`: one page about a release."""

import base64
from argparse import Namespace
from pathlib import Path

import numpy as np

from molecule_assets.cli.speech_audio import as_audio_file
from molecule_assets.core.errors import MoleculeError
from molecule_assets.core.terminal import say, say_json
from molecule_assets.inspection.report.contents import Report, report_of
from molecule_assets.inspection.report.page import Clips, render_report
from molecule_assets.release.reader import Release, open_release
from molecule_assets.release.totals import SPEECH
from molecule_assets.store.atomic import replace_file
from molecule_assets.store.outputs import require_own_place

MOST_CLIPS = 4
LONGEST_CLIP_SECONDS = 20


def report(arguments: Namespace) -> None:
    with open_release(arguments.project, arguments.release) as release:
        found = report_of(release, arguments.tokens)
        if arguments.json:
            domains = [vars(domain) | {"entry": domain.entry.as_written()} for domain in found.domains]
            say_json({"release": release.id, "warnings": release.contents.warnings, **vars(found), "domains": domains})
        if arguments.out or not arguments.json:
            out = Path(arguments.out or ".").expanduser().absolute()
            if out.is_dir() or str(arguments.out).endswith("/"):
                out /= f"report-{release.id}.html"
            _require_place_for_report(out, release)
            replace_file(out.parent, out, render_report(release, found, _clips(release, found)).encode())
    if not arguments.json:
        say(f"Wrote {out}")


def _require_place_for_report(out: Path, release: Release) -> None:
    require_own_place(out.resolve(), release.path, release.inputs())
    if out.exists() and not (out.is_file() and _is_empty_or_a_report(out)):
        raise MoleculeError(f"{out}: exists, and is not an earlier report. Give --out another name, or remove it.")


def _is_empty_or_a_report(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(1000)
    return not start or b"<title>Release " in start


def _clips(release: Release, found: Report) -> Clips:
    """Some of the speech samples as sound. A codec that cannot be loaded here costs the page only that."""
    if not (release.contents.speech and release.contents.speech.codec.decodes):
        return {}
    rows = [
        (domain.name, sample.row) for domain in found.domains for sample in domain.samples if sample.shard == SPEECH
    ]
    try:
        return {(domain, row): _as_a_url(release, domain, row) for domain, row in rows[:MOST_CLIPS]}
    except MoleculeError as error:
        return dict.fromkeys(rows[:1], f"It cannot be played here. {error}")


def _as_a_url(release: Release, domain: str, row: int) -> str:
    ids = np.asarray(release.shard(SPEECH, domain)[row], np.int64)
    sound = as_audio_file(release, ids, "OGG", LONGEST_CLIP_SECONDS)
    return f"data:audio/ogg;base64,{base64.b64encode(sound).decode()}"

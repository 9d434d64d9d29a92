"""The report as one HTML page. Every value is escaped, and the page's own policy forbids scripts and requests."""

from collections.abc import Mapping
from pathlib import Path

import jinja2

from molecule_assets.core.errors import counted, place_in_words, printable
from molecule_assets.core.redaction import without_credentials
from molecule_assets.inspection.report.attention import findings_of
from molecule_assets.inspection.report.contents import Report
from molecule_assets.inspection.report.plots import Plot, histogram, plain
from molecule_assets.mixing.planning import HEAVY_EPOCHS
from molecule_assets.release.manifest import DomainEntry, TeacherEntry
from molecule_assets.release.reader import Release
from molecule_assets.release.teachers import grouped, teachers_as_shown

Clips = Mapping[tuple[str, int], str]  # by domain and row of its speech shard: a data URL, or why there is none


def render_report(release: Release, report: Report, clips: Clips | None = None) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "share": _share, "width": _width, "plain": plain, "short": _short}
    environment.globals |= {"place": place_in_words, "counted": counted}
    page = environment.get_template("page.html").render(
        id=release.id,
        manifest=release.contents,
        report=report,
        findings=findings_of(release.contents, report),
        clips=clips or {},
        teachers_of=_teachers_of,
        documents_plot=_documents_plot,
        heavy_epochs=HEAVY_EPOCHS,
    )
    return printable(page)


def _shown(value: object) -> object:
    """A value without any credential. A release from an earlier version may quote one in a warning or a drop."""
    return without_credentials(value) if type(value) is str else value


def _share(part: float, whole: float = 1) -> str:
    """As a percentage, which is never 0% for something, nor 100% for less than all."""
    share = part / whole if whole else 0
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def _width(part: float, whole: float) -> str:
    return f"{100 * min(1, part / whole) if whole else 0:.2f}%"


def _short(count: int) -> str:
    for size, letter in ((10**12, "T"), (10**9, "B"), (10**6, "M")):
        if count >= size:
            return f"{count / size:.1f}{letter}"
    return f"{count:,}"


def _teachers_of(entry: DomainEntry) -> list[tuple[str, TeacherEntry, dict[str, int | str]]]:
    teachers = grouped(entry.teachers)
    return list(zip(teachers, teachers.values(), teachers_as_shown(list(teachers.values())), strict=True))


def _documents_plot(lengths: dict[int, int]) -> Plot | None:
    return histogram([min(lengths) // 2, *lengths], {"kept": list(lengths.values())}) if lengths else None

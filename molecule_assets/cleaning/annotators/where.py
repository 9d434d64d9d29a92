"""The filter `where`: conditions on columns. It adds no column of its own."""

from collections.abc import Collection, Iterator

import numpy as np

from molecule_assets.cleaning.annotate import Annotation, Limit, Rule
from molecule_assets.cleaning.coverage import Coverage
from molecule_assets.core.columns import Columns, Value, as_float, require_no_vector
from molecule_assets.core.errors import MoleculeError, did_you_mean
from molecule_assets.core.records import Drop
from molecule_assets.engine.stages.build import Build
from molecule_assets.reading.discovery.build_sources import sources_of
from molecule_assets.reading.discovery.discover import TEXT_KINDS
from molecule_assets.reading.discovery.recipe_lines import toml_value
from molecule_assets.reading.shapes.outcome import truth_of
from molecule_assets.reading.stages.corpus import ReadStage
from molecule_assets.reading.stages.parsed_file import ParsedFile
from molecule_assets.recipe.cleaning import LANGUAGE_COLUMNS, QUALITY_THRESHOLDS, Threshold
from molecule_assets.recipe.settings import Condition


class Where(Rule, frozen=True):
    step, version = "where", 3
    column: str
    condition: Condition
    coverage: int  # a Coverage, as a key holds it
    needs_a_value: bool = True  # if not, a row without one passes

    @property
    def covers(self) -> Coverage:
        return Coverage(self.coverage)

    def drops(self, columns: Columns) -> Iterator[tuple[int, Drop]]:
        """Each row that fails. The detail quotes only a number that is out of range: any other may name someone."""
        values = columns.get(self.column)
        if values is None:
            values = [None] * len(columns["teacher"])
        for row, value in enumerate(values.tolist() if isinstance(values, np.ndarray) else values):
            if value is None:
                if self.needs_a_value:
                    yield row, Drop("where", f"has no {self.column}")
                continue
            broken = self._broken_by(value)
            if broken:
                shown = f" is {toml_value(value)}, which" if broken.startswith(("under", "over")) else ""
                yield row, Drop("where", f"{self.column}{shown} is {broken}")

    def limits(self, columns: Columns, fails: np.ndarray) -> list[Limit]:
        values = columns.get(self.column, [None] * len(fails))
        is_ours = self.covers == Coverage.BAD_ANSWERS  # and not the rows' own
        is_unknown = np.array([is_ours and value is None for value in values], bool)
        threshold = Threshold(self.condition.min, self.condition.max)
        return [Limit(f"where.{self.column}", fails, threshold, may_quote=False, is_unknown=is_unknown)]

    def _broken_by(self, value: Value) -> str | None:
        """How a value breaks the condition, in words, or None if it meets it."""
        require_no_vector("where", self.column, value)
        condition = self.condition
        if condition.min is not None or condition.max is not None:
            number = as_float(value)
            if number is None:
                return "not a number"
            if condition.min is not None and number < condition.min:
                return f"under {condition.min:g}"
            if condition.max is not None and number > condition.max:
                return f"over {condition.max:g}"
        if condition.in_ is not None and not _equals_any(value, condition.in_):
            return f"not {toml_value(condition.in_)[:80]}"
        if condition.not_ is not None and _equals_any(value, condition.not_):
            return "excluded"
        return None


def plan(build: Build, domain: str) -> list[Annotation]:
    """The conditions on the rows' own columns and the built-in ones."""
    build.once(_require_columns, False)
    return [rule for name, rule in _conditions(build, domain).items() if name not in (build.recipe.annotate or {})]


def plan_for_speech(build: Build, domain: str) -> list[Annotation]:
    """The conditions on the rows' own columns. The others measure text."""
    build.once(_require_columns, True)
    return [rule for name, rule in _conditions(build, domain).items() if name in build.recipe.row_columns_of(domain)]


def plan_annotated(build: Build, domain: str, names: Collection[str]) -> list[Annotation]:
    """The conditions on these columns from `[annotate]`, which can be applied only after those are made."""
    return [rule for name, rule in _conditions(build, domain).items() if name in names]


def _conditions(build: Build, domain: str) -> dict[str, Annotation]:
    from_rows = build.recipe.row_columns_of(domain)
    annotations = {}
    for name, wanted in (build.recipe.filter_of(domain).where or {}).items():
        condition = wanted if isinstance(wanted, Condition) else Condition(in_=wanted)
        needs_a_value = name != "teacher" and name not in build.recipe.judges_of(domain)
        rule = Where(name, condition, _coverage(build, domain, name).value, needs_a_value)
        annotations[name] = Annotation(None, rule, only_with_column=name if name in from_rows else None)
    return annotations


def _coverage(build: Build, domain: str, column: str) -> Coverage:
    """A condition judges every row that could have its column. Most of those that we work out need an answer."""
    if column in (build.recipe.annotate or {}):
        return Coverage.BAD_ANSWERS
    if column == "teacher" or column in build.recipe.row_columns_of(domain):
        return Coverage.EVERY_ROW
    return Coverage.PROMPTS if column in LANGUAGE_COLUMNS else Coverage.BAD_ANSWERS


def _equals_any(value: Value, wanted: Value | tuple[Value, ...]) -> bool:
    """Whether a value equals one of those wanted. A table's cell is text, so "7" is 7 and "True" is true."""
    options = wanted if isinstance(wanted, tuple) else (wanted,)
    for option in options:
        if isinstance(option, bool):
            is_equal = truth_of(value) is option or (not isinstance(value, bool) and as_float(value) == option)
        elif isinstance(option, str):
            is_equal = str(value) == option
        else:
            is_equal = as_float(value) == option
        if is_equal:
            return True
    return False


def _require_columns(build: Build, has_read_speech: bool) -> None:
    """Raise if `where` or `by` names a column that no source has, once every domain that names it has been read."""
    recipe = build.recipe
    for name in sorted({name for domain in recipe.domains for name in recipe.row_columns_of(domain)}):
        naming = [domain for domain in recipe.domains if name in recipe.row_columns_of(domain)]
        files = _files_if_all_read(build, naming, has_read_speech)
        if not files or any(name in file.audit.columns for file in files):
            continue
        if name == "score":
            _require_scores(build, naming)
        problem = f"molecule.toml: where or by names the column {name}, which no source has."
        if name in (*LANGUAGE_COLUMNS, *QUALITY_THRESHOLDS):
            setting = 'languages = "any"' if name in LANGUAGE_COLUMNS else 'quality = "measure"'
            raise MoleculeError(f"{problem} To have it worked out, set {setting} under [filter].")
        known = {*recipe.built_in_columns_of(naming[0]), *(recipe.annotate or {})}
        known.update(key for file in files for key in (*file.audit.columns, *file.audit.keys))
        raise MoleculeError(f"{problem} {did_you_mean(name, sorted(known)[:30])} A key of the rows will do too.")


def _files_if_all_read(build: Build, domains: list[str], has_read_speech: bool) -> list[ParsedFile]:
    """The files of these domains, or none if some have not been read under this recipe."""
    files = []
    for stage in build.stages_of(ReadStage):
        for domain in build.partitions(stage, domains):
            if stage.kind == "speech" and not has_read_speech:
                return []
            result = build.result_if_built(stage, domain)
            if result is None or not stage.is_current(build, domain, result):
                return []
            files += result.summary.files
    return files


def _require_scores(build: Build, domains: list[str]) -> None:
    """Raise if a source names the key of its scores. Called where no row has a score, so that key must be wrong."""
    sources = [source for domain in domains for kind in TEXT_KINDS for source in sources_of(build).of(domain, kind)]
    for source in sources:
        keys = source.settings.fields.keys("scores") if source.settings.fields else ()
        if keys:
            raise MoleculeError(
                f"{source.name}: fields.scores names {', '.join(keys)}, which no row has, so there is no column score "
                "for where or by. Correct it in molecule.toml."
            )

"""The manual's reference lists every public name of the code and no other, and the manual's links lead somewhere."""

import argparse
import inspect
import json
import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

import dagster as dg
import msgspec
import pytest
from msgspec.inspect import DictType, LiteralType, StructType, type_info

import molecule_assets
from molecule_assets import defs, loaders
from molecule_assets.cli.arguments import parser
from molecule_assets.core.records import Drop
from molecule_assets.exports import sharegpt
from molecule_assets.recipe.settings import Recipe
from molecule_assets.release.reasons import REASONS

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT / "docs" / "reference"
FENCED_CODE = re.compile(r"^ *(`{3,}).*?^ *\1 *$", re.MULTILINE | re.DOTALL)


def sections_of(page):
    """The text under each heading of a reference page, up to the next heading of any level."""
    _, *parts = re.split(r"^#{2,} (.+)\n", (REFERENCE / page).read_text(), flags=re.MULTILINE)
    headings, texts = parts[::2], parts[1::2]
    assert len(set(headings)) == len(headings), f"{page} has a heading twice"
    return dict(zip(headings, texts, strict=True))


def rows_in(text, first_column):
    """A name and its row, for each name in backticks in the first column of the tables that have this header."""
    rows = []
    for table in re.findall(rf"^\| {first_column} \|.*\n\|[-|]+\n((?:\|.*\n)+)", text, re.MULTILINE):
        for row in table.splitlines():
            cells = [cell.strip() for cell in row.strip("|").split(" | ")]
            rows += [(name, cells) for name in re.findall("`([^`]+)`", cells[0])]
    return rows


def names_in(text, first_column):
    return sorted(name for name, _ in rows_in(text, first_column))


# The recipe

# A table that has no section of its own is listed in its parent's, with keys such as `price.input`.
RECIPE_SECTIONS = {
    "Recipe": "Top level",
    "DomainSettings": "Domains",
    "SourceSettings": "Sources",
    "Fields": "Fields",
    "ReadSettings": "Read",
    "RewriteSettings": "Rewrite",
    "FilterSettings": "Filter",
    "AnnotateSettings": "Annotate",
    "SelectSettings": "Select",
    "DedupSettings": "Dedup",
    "TeacherSettings": "Teachers",
    "Caps": "Ask",
    "AskEntry": "Ask entries",
    "TokenizerSettings": "Tokenizer",
    "SftSettings": "SFT",
    "LogprobSettings": "Logprobs",
    "SpeechSettings": "Speech",
    "ReleaseSettings": "Release",
    "StoreSettings": "Store",
    "ScheduleSettings": "Schedule",
    "ClusterSettings": "Cluster",
}


def types_within(kind):
    """The types that a key's value is made of, looking through unions, lists and tables of names."""
    if isinstance(kind, DictType):
        return types_within(kind.value_type)
    members = [kind.item_type] if hasattr(kind, "item_type") else getattr(kind, "types", None)
    return [inner for member in members for inner in types_within(member)] if members else [kind]


def recipe_keys():
    """For each section of recipe.md, the fields that it must list, by their keys."""
    keys = {heading: {} for heading in RECIPE_SECTIONS.values()}

    def add(struct, heading, prefix):
        for field in struct.fields:
            tables = [kind for kind in types_within(field.type) if isinstance(kind, StructType)]
            key = prefix + field.encode_name
            is_a_section = heading == "Top level" and any(
                RECIPE_SECTIONS.get(table.cls.__name__, "").lower() == key for table in tables
            )
            if not is_a_section:
                keys[heading][key] = field
            for table in tables:
                if table.cls.__name__ in RECIPE_SECTIONS:
                    add(table, RECIPE_SECTIONS[table.cls.__name__], "")
                else:
                    add(table, heading, f"{key}.")

    add(type_info(Recipe), "Top level", "")
    return keys


def recipe_rows(text):
    """A section's keys and their rows. `where.<column>.min` is `where.min`, and `replace[].role` is `replace.role`."""
    return [(re.sub(r"\.<\w+>|\[\]", "", key), cells) for key, cells in rows_in(text, "Key")]


def test_each_recipe_key_is_listed_once_in_the_section_of_its_table():
    listed = {
        heading: sorted(key for key, _ in recipe_rows(text)) for heading, text in sections_of("recipe.md").items()
    }
    expected = {heading: sorted(fields) for heading, fields in recipe_keys().items()}
    assert {heading: keys for heading, keys in listed.items() if keys} == expected


@pytest.mark.parametrize("heading", RECIPE_SECTIONS.values())
def test_each_recipe_key_has_its_default_and_its_allowed_values(heading):
    text = sections_of("recipe.md")[heading]
    rows = dict(recipe_rows(text))
    for key, field in recipe_keys()[heading].items():
        default = field.default
        if field.required:
            assert rows[key][1] == "required", key
        elif isinstance(default, bool | int | float | str):
            assert json.loads(rows[key][1].strip("`")) == default, key
        for kind in types_within(field.type):
            for value in kind.values if isinstance(kind, LiteralType) else ():
                assert f'"{value}"' in text, key


def test_the_example_recipes_are_valid():
    for example in re.findall(r"```toml\n(.*?)```", (REFERENCE / "recipe.md").read_text(), re.DOTALL):
        msgspec.toml.decode(example, type=Recipe)


# Commands


def commands():
    (subparsers,) = (action for action in parser()._actions if isinstance(action, argparse._SubParsersAction))
    return subparsers.choices


def test_each_command_has_a_section_with_its_usage():
    sections = sections_of("commands.md")
    listed = {heading: re.findall(r"```text\nmolecule-assets (\S+)", text) for heading, text in sections.items()}
    assert {heading: usage for heading, usage in listed.items() if usage} == {name: [name] for name in commands()}


@pytest.mark.parametrize("name", commands())
def test_each_option_is_listed_once_with_its_choices(name):
    text = sections_of("commands.md")[name]
    actions = [action for action in commands()[name]._actions if action.dest != "help"]
    listed = [option.split()[0] for option in names_in(text, "Option")]
    assert sorted(listed) == sorted(option for action in actions for option in action.option_strings)
    for action in actions:
        for choice in action.choices or ():
            assert f"`{choice}`" in text


@pytest.mark.parametrize("name", commands())
def test_each_command_has_an_example_that_parses(name):
    (example,) = re.findall(rf"```sh\nmolecule-assets ({name}\b.*)\n", sections_of("commands.md")[name])
    parser().parse_args(example.split())


def test_each_of_our_own_environment_variables_is_listed():
    code = "".join(path.read_text() for path in (ROOT / "molecule_assets").rglob("*.py"))
    listed = names_in(sections_of("commands.md")["Environment variables"], "Variable")
    assert {name for name in listed if name.startswith("MOLECULE_")} == set(re.findall(r'"(MOLECULE_\w+)"', code))


def test_each_dagster_asset_job_automation_and_setting_is_listed(tmp_path):
    def settings(path, definition):
        fields = getattr(definition.config_schema.config_type, "fields", ())
        return [f"{path}.config.{field}" for field in fields]

    definitions = defs.project_definitions(tmp_path)
    sections = sections_of("commands.md")
    built = [asset for asset in definitions.assets if isinstance(asset, dg.AssetsDefinition)]
    config = [setting for asset in built for setting in settings(f"ops.{asset.op.name}", asset.op)]
    config += settings("resources.build", definitions.resources["build"])
    automations = [*definitions.sensors, *definitions.schedules]
    assert names_in(sections["Assets"], "Asset") == sorted(asset.key.to_user_string() for asset in definitions.assets)
    assert names_in(sections["Jobs"], "Job") == sorted(job.name for job in definitions.jobs)
    assert names_in(sections["Sensor and schedule"], "Name") == sorted(automation.name for automation in automations)
    assert names_in(sections["Run config"], "Setting") == sorted(config)


# Drop reasons


def test_each_drop_reason_is_listed_once_under_its_step():
    expected = {step: sorted(reasons) for step, reasons in REASONS.items()}
    export_drops = {value.reason for value in vars(sharegpt).values() if isinstance(value, Drop)}
    expected |= {"Left out of an export": sorted(export_drops), "Changed in an export": sorted(sharegpt.CHANGES)}
    assert {step: names_in(text, "Reason") for step, text in sections_of("drop-reasons.md").items()} == expected


# Python

MODULES = (molecule_assets, loaders, defs)
NOT_CALLED_BY_USERS = ("MoleculeError", "Release", "StreamLoader")  # so the reference gives no constructor
LISTED_UNDER_SFT_DATASET = ("PreferenceDataset.domain_of", "SpeechDataset.domain_of")


def release_members():
    """The members that the docstring of Release calls public."""
    return re.findall(r"`(\w+)`", molecule_assets.Release.__doc__.partition("Public:")[2])


def public_objects():
    """Every public function, class and method, by its heading in python.md."""
    objects = {name: getattr(module, name) for module in MODULES for name in module.__all__}
    for name in release_members():
        if inspect.isfunction(getattr(molecule_assets.Release, name, None)):
            objects[f"Release.{name}"] = getattr(molecule_assets.Release, name)
    for class_name in filter(lambda name: inspect.isclass(getattr(loaders, name)), loaders.__all__):
        for name, method in inspect.getmembers(getattr(loaders, class_name), inspect.isfunction):
            if not name.startswith("_") and f"{class_name}.{name}" not in LISTED_UNDER_SFT_DATASET:
                objects[f"{class_name}.{name}"] = method
    return objects


def test_each_public_name_has_a_section():
    assert set(sections_of("python.md")) == {module.__name__ for module in MODULES} | set(public_objects())


def test_each_public_attribute_of_a_release_is_listed():
    attributes = [name for name in release_members() if f"Release.{name}" not in public_objects()]
    assert names_in(sections_of("python.md")["Release"], "Attribute") == sorted(attributes)


@pytest.mark.parametrize("name", [name for name in public_objects() if name not in NOT_CALLED_BY_USERS])
def test_each_public_name_has_its_signature_and_every_argument(name):
    text = sections_of("python.md")[name]
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(public_objects()[name]).parameters.values()
        if parameter.name != "self"
    ]
    (signature,) = re.findall(r"```text\n(.*?)\n```", text, re.DOTALL)
    assert " ".join(signature.split()) == f"{name.split('.')[-1]}{inspect.Signature(parameters)}"
    assert names_in(text, "Argument") == sorted(parameter.name for parameter in parameters)


# Links


def anchors_of(page):
    """The anchors that GitHub gives a page's headings. A repeated heading gets -1, -2 and so on."""
    seen = Counter()
    anchors = set()
    for heading in re.findall(r"^#+ (.+)$", FENCED_CODE.sub("", page.read_text()), re.MULTILINE):
        words = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", heading)
        anchor = re.sub(r"[^\w\- ]", "", words.strip().lower()).replace(" ", "-")
        anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return anchors


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCED_CODE.sub("", page.read_text()))
    for link in re.findall(r"\]\(([^)\s]+)[^)]*\)", prose):
        if re.match(r"[a-z][a-z0-9+]*:", link):
            continue
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target)):
            yield f"{page.relative_to(ROOT)}: {link}"


def test_every_relative_link_and_anchor_in_the_manual_resolves():
    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
    broken = [link for page in pages for link in broken_links(page)]
    assert not broken, "\n".join(broken)

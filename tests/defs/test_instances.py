"""Where the run history goes."""

import dagster as dg
import pytest

from molecule_assets.cli.ui import worth_showing

pytestmark = pytest.mark.slow


def test_dagster_home_may_be_relative(pair, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DAGSTER_HOME", "history")
    assert "DAGSTER_HOME is history, which is no folder" in cli("build", pair.root, status=1)
    (tmp_path / "history").mkdir()
    (tmp_path / "history/dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    cli("build", pair.root)
    with dg.DagsterInstance.from_config(str(tmp_path / "history")) as instance:
        assert instance.get_runs_count() == 1


@pytest.mark.parametrize("file", ["dagster.yaml", "build/dagster/dagster.yaml"])
def test_the_project_s_dagster_yaml_may_name_a_storage(pair, cli, tmp_path, file):
    settings = f"telemetry:\n  enabled: false\nstorage:\n  sqlite:\n    base_dir: {tmp_path / 'elsewhere'}\n"
    pair.write(file, settings.replace(str(tmp_path), "..") if file == "dagster.yaml" else settings)
    cli("build", pair.root)
    (tmp_path / "dagster.yaml").write_text(settings)
    with dg.DagsterInstance.from_config(str(tmp_path)) as instance:
        assert instance.get_runs_count() == 1
    pair.write(file, settings.replace("sqlite", "sqlight"))
    assert f"{pair.root / file}: Dagster cannot open this instance" in cli("build", pair.root, status=1)


def test_the_terminal_gets_warnings_and_failures_without_events_or_stacks():
    def entry(level):
        return f"2025-01-01 02:00:00 +0000 - dagster - {level} - build_release - what happened"

    shown = [entry("WARNING"), entry("ERROR"), "a.jsonl: has no readable record"]
    lines = [entry("DEBUG"), "more of it", shown[0], *shown[1:], "", "Stack Trace:", '  File "a.py"', entry("DEBUG")]
    assert list(worth_showing(lines)) == shown

"""Lhotse's manifests: cuts, or supervisions with their recordings. Each supervision is a row."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from molecule_assets.core.records import Drop
from molecule_assets.reading.speech_corpora.manifests import COMMAND, Found, ManifestRows, Reading

OUR_OWN = ("recording_id", "start", "duration", "channel", "alignment", "custom")
NOT_LHOTSE = Drop("bad_record", "lacks some key that Lhotse writes for a cut, a supervision or a recording")


def find_supervisions(path: Path, is_named: bool) -> Iterator[Found]:
    supervisions = path.with_name(path.name.replace("recordings", "supervisions")) if is_named else path
    recordings = path.with_name(supervisions.name.replace("supervisions", "recordings"))
    if recordings != supervisions and recordings.is_file() and supervisions.is_file():
        yield Found(supervisions, (recordings,))


def read_supervisions(reading: Reading) -> ManifestRows:
    (companion,) = reading.companions
    recordings = {str(row.get("id")): row for _, row in reading.values(companion) if isinstance(row, dict)}
    for number, row in reading.values():
        if not isinstance(row, dict):
            yield number, row
        elif (recording := recordings.get(str(row.get("recording_id")))) is None:
            yield number, Drop("audio_missing", f"{companion} has no recording {row.get('recording_id')}")
        else:
            yield number, _row(row, recording, 0)


def rows_of_cut(value: object) -> list[object]:
    """Any other value is left as it is."""
    if not (isinstance(value, dict) and str(value.get("type")).endswith("Cut")):
        return [value]
    if not isinstance(recording := value.get("recording"), dict):
        return [
            Drop("unsupported_audio", f"it is a {value['type']} with no recording of its own. Save its audio first")
        ]
    rows = [_row(supervision, recording, value.get("start", 0)) for supervision in value.get("supervisions") or ()]
    return rows or [Drop("missing_field", "the cut has no supervision")]


def _row(supervision: Any, recording: dict[str, Any], offset: Any) -> object:
    try:
        channel = next(iter(one)) if isinstance(one := supervision.get("channel", 0), list) else one
        source = next(source for source in recording["sources"] if channel in source["channels"])
        transforms = [one["name"] for one in recording.get("transforms") or () if one["name"] != "Resample"]
        if source["type"] == "command":
            return COMMAND
        if source["type"] != "file" or transforms:
            how = f"changed by {transforms[0]}" if transforms else f"of the type {source['type']}"
            return Drop("unsupported_audio", f"its recording is {how}. Save its audio as files first")
        begin = round(offset + supervision["start"], 6)
        cut = {"begin_time": max(0, begin), "end_time": round(begin + supervision["duration"], 6)}
        rest = {key: value for key, value in supervision.items() if key not in OUR_OWN}
        own_channel = source["channels"].index(channel) if len(source["channels"]) > 1 else None
        return {
            **(supervision.get("custom") or {}),
            **rest,
            "audio": source["source"],
            "channel_selector": own_channel,
            **cut,
        }
    except (KeyError, TypeError, AttributeError, StopIteration):
        return NOT_LHOTSE

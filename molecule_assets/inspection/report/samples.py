"""What a model is given: examples of each kind of shard, decoded from their ids."""

from dataclasses import dataclass

from molecule_assets.core.redaction import start_of
from molecule_assets.inspection.report.excerpts import spread
from molecule_assets.inspection.trace import origin_of
from molecule_assets.release.manifest import BIN, PREFERENCE
from molecule_assets.release.reader import Release
from molecule_assets.tokenizing.display import labelled_runs

SAMPLES = 2  # for each kind of shard
SAMPLE_CHARACTERS = 700  # of each run
MOST_RUNS = 12


@dataclass(frozen=True)
class Sample:
    shard: str
    row: int
    file: str
    line: int
    sample: int
    runs: list[tuple[str, bool]]  # text, and whether it carries labels


def samples_of(release: Release, domain: str, most: int) -> list[Sample]:
    samples = []
    for kind in release.contents.shards:
        rows = spread(len(release.shard(kind, domain, "train")), min(most, SAMPLES))
        for row in rows if kind != PREFERENCE else ():  # pairs have a section of their own
            origin = origin_of(release, kind, domain, "train", row)
            runs = [(origin.text, False)] if kind == BIN else labelled_runs(release, kind, domain, "train", row)
            cut = [(start_of(text, SAMPLE_CHARACTERS), is_labelled) for text, is_labelled in runs[:MOST_RUNS]]
            if runs[MOST_RUNS:]:
                cut.append(("\n[…]", False))
            samples.append(Sample(kind, row, origin.file, origin.line, origin.sample, cut))
    return samples

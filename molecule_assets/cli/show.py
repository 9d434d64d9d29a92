"""`show`: a release's figures; one domain's files, drops and first documents; or how a text is split."""

from argparse import Namespace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from molecule_assets.cli.columns import say_columns
from molecule_assets.cli.summary import (
    domains_table,
    files_table,
    headline,
    logprobs_table,
    teachers_table,
    tokenizer_table,
)
from molecule_assets.core.columns import Value
from molecule_assets.core.errors import MoleculeError, printable_name, without_surrogates
from molecule_assets.core.terminal import one_line, say, say_json, table
from molecule_assets.inspection.alternatives import Alternatives, alternatives_from
from molecule_assets.release.manifest import RECORDS_FOLDER
from molecule_assets.release.reader import Release, ReleasedChunk, open_release
from molecule_assets.tokenizing.display import labelled_runs
from molecule_assets.tokenizing.encoder import load_encoder

FIRST_DROPS = 10
SHOWN_CHARACTERS = 600


def show(arguments: Namespace) -> None:
    with open_release(arguments.project, arguments.release) as release:
        if arguments.token is not None and not arguments.kind:
            raise MoleculeError("--token needs --sft too.")
        if arguments.audio and arguments.kind != "speech":
            raise MoleculeError("--audio needs --speech too.")
        if arguments.text is not None:
            _show_split(release, without_surrogates(arguments.text), arguments.json)
        elif arguments.kind:
            _show_examples(release, arguments.kind, arguments)
        elif arguments.domain:
            _show_domain(release, arguments)
        elif arguments.json:
            say_json({"id": release.id, **release.manifest})
        else:
            say(f"{headline(release)}\n{release.path}\n\n{domains_table(release)}\n")
            say(f"{teachers_table(release)}{logprobs_table(release)}{tokenizer_table(release)}")
            for warning in release.contents.warnings:
                say(f"\nwarning: {warning.in_words()}")


def _show_split(release: Release, text: str, as_json: bool) -> None:
    encoder = load_encoder(release.tokenizer_path, fast=False)
    ids = encoder.encode_one(text)
    pieces = encoder.pieces(ids)
    decoded = encoder.decode(ids)
    if as_json:
        listed = [{"text": piece, "ids": piece_ids} for piece, piece_ids in pieces]
        say_json({"ids": ids, "pieces": listed, "decoded": decoded})
        return
    say(table(["piece", "ids"], [[f"|{piece}|", " ".join(map(str, piece_ids))] for piece, piece_ids in pieces]))
    if decoded == text:
        say(f"{len(ids):,} tokens. It comes back exactly.")
    else:
        say(f"{len(ids):,} tokens. It comes back as: {one_line(decoded, len(decoded))}")


def _show_domain(release: Release, arguments: Namespace) -> None:
    domain = arguments.domain
    shard, chunks = release.documents(domain, arguments.split), release.chunks(domain)
    encoder = load_encoder(release.tokenizer_path, fast=False)
    documents: list[dict[str, Any]] = [
        {
            "file": chunks[entry["chunk"]].file,
            "line": int(entry["line"]),
            "tokens": len(shard[row]),
            "text": encoder.decode(shard[row]),
            "columns": _columns_of(release, chunks, entry),
        }
        for row, entry in enumerate(shard.index[: arguments.limit])
    ]
    drops = list(islice(release.dropped(domain), FIRST_DROPS))
    if arguments.json:
        say_json({"sources": release.domain(domain).sources, "first_drops": drops, "documents": documents})
        return
    say(files_table(release.domain(domain).sources))
    if drops:
        say(f"\nThe first drops; {domain}.dropped.jsonl has them all.")
        rows = [[f"{drop.file}:{drop.line}", drop.reason, drop.detail] for drop in drops]
        say(table(["where", "reason", "detail"], rows))
    for document in documents:
        say(f"\n{printable_name(document['file'])}:{document['line']}, {document['tokens']:,} tokens")
        say(f"  {one_line(str(document['text']), SHOWN_CHARACTERS)}")
        say_columns(document["columns"])


def _columns_of(release: Release, chunks: list[ReleasedChunk], entry: np.void) -> dict[str, Value]:
    """The columns of the record that an index entry points to. Empty for a release pulled without its records."""
    has_records = (release.path / RECORDS_FOLDER).is_dir()
    return release.columns(chunks[entry["chunk"]]).of(int(entry["row"])) if has_records else {}


def _show_examples(release: Release, kind: str, arguments: Namespace) -> None:
    examples = []
    alternatives: list[list[Alternatives]] = []
    audio = _write_audio(release, arguments) if arguments.audio else []
    domains = [arguments.domain] if arguments.domain else release.domains
    for domain in domains:
        chunks = release.chunks(domain, kind)
        shard = release.shard(kind, domain, arguments.split)
        for row, entry in enumerate(shard.index[: arguments.limit]):
            runs = labelled_runs(release, kind, domain, arguments.split, row)
            columns = _columns_of(release, chunks, entry)
            examples.append((domain, chunks[entry["chunk"]].file, int(entry["line"]), runs, columns))
            if arguments.token is not None:
                alternatives.append(alternatives_from(release, kind, domain, arguments.split, row, arguments.token))
    if arguments.json:
        keys = ("domain", "file", "line", "runs", "columns")
        shown: list[dict[str, Any]] = [dict(zip(keys, example, strict=True)) for example in examples]
        for example, at_tokens in zip(shown, alternatives, strict=False):
            example["alternatives"] = [at_token._asdict() for at_token in at_tokens]
        for example, path in zip(shown, audio, strict=False):
            example["audio"] = str(path)
        say_json(shown)
        return
    say("Lines marked + carry labels." if examples else f"There are no {kind} examples here.")
    for number, (domain, file, line, runs, columns) in enumerate(examples):
        say(f"\n{domain}, from {printable_name(file)}:{line}")
        for text, labelled in runs:
            say(f"  {'+' if labelled else ' '} {one_line(text, SHOWN_CHARACTERS)}")
        say_columns(columns)
        if alternatives:
            say(_alternatives_table(alternatives[number]))
        if audio:
            say(f"  Wrote {printable_name(str(audio[number]))}")


def _write_audio(release: Release, arguments: Namespace) -> list[Path]:
    from molecule_assets.cli.speech_audio import write_examples  # which loads the audio libraries

    return write_examples(release, arguments)


def _alternatives_table(at_tokens: list[Alternatives]) -> str:
    rows = [
        [
            at_token.position,
            f"|{at_token.token}|",
            "" if at_token.probability is None else f"{at_token.probability:.1%}",
            "  ".join(f"|{token}| {share:.1%}" for token, share in at_token.likeliest),
        ]
        for at_token in at_tokens
    ]
    return table(["at", "token", "teacher", "its likeliest"], rows) if rows else "  No labelled token lies that far in."

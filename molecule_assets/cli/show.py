"""`show`: a release's figures; one domain's files, drops and first documents; or how a text is split."""

from argparse import Namespace
from itertools import islice

from molecule_assets.cli.summary import domains_table, files_table, headline, tokenizer_table
from molecule_assets.release.reader import Release, open_release
from molecule_assets.terminal import one_line, say, say_json, table
from molecule_assets.tokenizing.display import labelled_runs
from molecule_assets.tokenizing.encoder import load_encoder

FIRST_DROPS = 10
SHOWN_CHARACTERS = 600


def show(arguments: Namespace) -> None:
    with open_release(arguments.project, arguments.release) as release:
        if arguments.text is not None:
            _show_split(release, arguments.text.encode(errors="replace").decode(), arguments.json)
        elif arguments.kind:
            _show_examples(release, arguments.kind, arguments)
        elif arguments.domain:
            _show_domain(release, arguments)
        elif arguments.json:
            say_json({"id": release.id, **release.manifest})
        else:
            say(f"{headline(release)}\n{release.path}\n\n{domains_table(release)}\n\n{tokenizer_table(release)}")


def _show_split(release: Release, text: str, as_json: bool) -> None:
    encoder = load_encoder(release.tokenizer_path, fast=False)
    ids = encoder.encode_one(text)
    pieces, back = encoder.pieces(ids), encoder.decode(ids)
    if as_json:
        say_json({"ids": ids, "pieces": [{"text": piece, "ids": own} for piece, own in pieces], "decoded": back})
        return
    say(table(["piece", "ids"], [[f"|{piece}|", " ".join(map(str, own))] for piece, own in pieces]))
    say(
        f"{len(ids):,} tokens. "
        + ("It comes back exactly." if back == text else f"It comes back as: {one_line(back, len(back))}")
    )


def _show_domain(release: Release, arguments: Namespace) -> None:
    domain = arguments.domain
    shard, chunks = release.documents(domain, arguments.split), release.chunks(domain)
    encoder = load_encoder(release.tokenizer_path, fast=False)
    documents = [
        {
            "file": chunks[where["chunk"]].file,
            "line": int(where["line"]),
            "tokens": len(shard[n]),
            "text": encoder.decode(shard[n]),
        }
        for n, where in enumerate(shard.index[: arguments.limit])
    ]
    drops = list(islice(release.dropped(domain), FIRST_DROPS))
    if arguments.json:
        say_json({"sources": release.domain(domain).sources, "first_drops": drops, "documents": documents})
        return
    say(files_table(release.domain(domain).sources))
    if drops:
        say(f"\nThe first drops; {domain}.dropped.jsonl has them all.")
        say(
            table(
                ["where", "reason", "detail"],
                [[f"{drop.file}:{drop.line}", drop.reason, drop.detail] for drop in drops],
            )
        )
    for document in documents:
        say(f"\n{document['file']}:{document['line']}, {document['tokens']:,} tokens")
        say(f"  {one_line(str(document['text']), SHOWN_CHARACTERS)}")


def _show_examples(release: Release, kind: str, arguments: Namespace) -> None:
    examples = []
    for domain in [arguments.domain] if arguments.domain else release.domains:
        chunks = release.chunks(domain, kind)
        for number, where in enumerate(release.shard(kind, domain, arguments.split).index[: arguments.limit]):
            runs = labelled_runs(release, kind, domain, arguments.split, number)
            examples.append((domain, chunks[where["chunk"]].file, int(where["line"]), runs))
    if arguments.json:
        say_json([dict(zip(("domain", "file", "line", "runs"), example, strict=True)) for example in examples])
        return
    say("Lines marked + carry labels." if examples else f"There are no {kind} examples here.")
    for domain, file, line, runs in examples:
        say(f"\n{domain}, from {file}:{line}")
        for text, labelled in runs:
            say(f"  {'+' if labelled else ' '} {one_line(text, SHOWN_CHARACTERS)}")

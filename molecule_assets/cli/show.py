"""`show`: a release's figures, or one domain's files, drops and first documents."""

from argparse import Namespace
from itertools import islice

from molecule_assets.cli.summary import domains_table, files_table, headline
from molecule_assets.cli.terminal import one_line, say, say_json, table
from molecule_assets.release.reader import Release, open_release
from molecule_assets.tokenizing.encoder import load_encoder

FIRST_DROPS = 10


def show(arguments: Namespace) -> None:
    with open_release(arguments.project, arguments.release) as release:
        if arguments.domain:
            _show_domain(release, arguments)
        elif arguments.json:
            say_json({"id": release.id, **release.manifest})
        else:
            say(f"{headline(release)}\n{release.path}\n\n{domains_table(release)}")


def _show_domain(release: Release, arguments: Namespace) -> None:
    domain = arguments.domain
    shard, chunks = release.documents(domain, arguments.split), release.chunks(domain)
    encoder = load_encoder(release.tokenizer_path, fast=False)
    documents = [
        {
            "file": chunks[where["chunk"]][0],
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
        say(
            f"\n{document['file']}:{document['line']}, "
            f"{document['tokens']:,} tokens\n  {one_line(str(document['text']), 400)}"
        )

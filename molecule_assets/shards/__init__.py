"""The kinds of shard. Each is a file here that defines `KIND`, and one line in `SHARD_KINDS`."""

from importlib import import_module

from molecule_assets.stages.shards import ShardKind

SHARD_KINDS: tuple[ShardKind, ...] = tuple(
    import_module(f"{__name__}.{file}").KIND
    for file in (
        "text",
        "sft",
        "preference",
        "speech",
    )
)

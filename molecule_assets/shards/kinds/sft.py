"""`sft_shards`: every kept conversation as ids and a loss mask."""

from msgspec.structs import replace

from molecule_assets.core.errors import counted
from molecule_assets.engine.inputs import Stored
from molecule_assets.engine.stages.build import Build
from molecule_assets.engine.stages.contents import Contents
from molecule_assets.engine.tasks import Result
from molecule_assets.reading.chunks import RecordType
from molecule_assets.release.manifest import MASK, TOKENIZER_FOLDER, TRUNCATED, SftEntry, ShardFormat
from molecule_assets.shards.kind import ShardKind
from molecule_assets.shards.kinds.fit import FitStage
from molecule_assets.shards.kinds.sft_encoder import SftEncoder
from molecule_assets.shards.layouts import Shards
from molecule_assets.tokenizing.bundle import CONFIG_FILE, chat_template_in
from molecule_assets.tokenizing.own.adapting import SYSTEM_IN_QUESTION, TOOLS_AS_TEXT
from molecule_assets.tokenizing.own.examples import SPLIT, SYSTEM_LEFT_OUT
from molecule_assets.tokenizing.serving import default_template
from molecule_assets.tokenizing.stages.prepare import TokenizerStage, current_tokenizer, tokenizer_file
from molecule_assets.tokenizing.stages.tasks import ServeTokenizer

CHANGES = {
    SPLIT: "the template rewrites earlier turns, so each answer that it would change has an example of its own",
    SYSTEM_IN_QUESTION: "the template has no place for the system prompt, so it heads the first question",
    SYSTEM_LEFT_OUT: "the template leaves out or changes the system prompt before some answer, as it will when served",
    TOOLS_AS_TEXT: "the template has no place for tools, so they are written as chatml does. Serve them so too",
    TRUNCATED: "an example is cut to sft.max_length, which may take the end of its answer and its stop token",
}


class SftShards(ShardKind):
    kind = "sft"
    accepts = (RecordType.CONVERSATION,)
    format = ShardFormat(columns={MASK: "uint8"})
    merge = FitStage
    rows = "conversations for SFT"

    def encoder(self, build: Build) -> SftEncoder:
        settings = replace(build.recipe.sft, template=build.recipe.sft.template or _default_template(build))
        files = tokenizer_file(build), tokenizer_file(build, CONFIG_FILE)
        return SftEncoder(*files, current_tokenizer(build).eos_id, settings)

    def announce(self, build: Build, domain: str, summary: Shards) -> None:
        tokenizer = current_tokenizer(build)
        has_a_template = build.recipe.sft.template or chat_template_in(build.store.path(tokenizer.key))
        if summary.entry.read and not has_a_template and not tokenizer.has_chatml:
            build.notice("This tokenizer has no chat template, so the SFT shards use the human-assistant template.")
        for change, count in summary.entry.changes.items():
            build.notice(f"{domain}: in {counted(count, 'conversation')}, {CHANGES[change]}.")
        super().announce(build, domain, summary)

    def contribute(self, build: Build, domain: str, result: Result[Shards], contents: Contents) -> None:
        super().contribute(build, domain, result, contents)
        settings = build.recipe.sft
        default = _default_template(build)
        contents.sft = SftEntry(settings.template or default, settings.max_length, settings.reasoning)
        if settings.template == default:  # naming the template that is used anyway must not change the release's id
            contents.recipe = replace(contents.recipe, sft=settings.reset("template"))
        served = build.runner.make_one(
            ServeTokenizer(Stored(current_tokenizer(build).key), settings, contents.sft.template)
        )
        contents.copy_object(TOKENIZER_FOLDER, served.key)


KIND = SftShards(
    name="sft_shards",
    description="Every kept conversation as ids, with a loss mask on the assistant's turns.",
    deps=(FitStage, TokenizerStage),
)


def _default_template(build: Build) -> str:
    tokenizer = current_tokenizer(build)
    return default_template(chat_template_in(build.store.path(tokenizer.key)), has_chatml=tokenizer.has_chatml)

import pytest

from tests.logprobs.teachers import save_tiny_teacher
from tests.support import Site, sentences


@pytest.fixture(scope="session")
def trained_tokenizer(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("tokenizer"))
    site.recipe("[domains.math]\n[tokenizer]\nvocab_size = 400")
    site.write("data/raw/math/a.jsonl", sentences(100))
    return site.build().tokenizer_path


@pytest.fixture
def scored(site, trained_tokenizer):
    """A project of conversations and documents, with a tiny teacher in teacher/ that is its `model`."""

    def configure(settings="", tables="", top="val_fraction = 0.2", source='model = "teacher"'):
        site.recipe(
            f'{top}\n[domains.math]\n[domains.code]\n[tokenizer]\npath = "teacher"\n'
            f'[logprobs]\n{source}\nshards = ["sft", "bin"]\n{settings}\n{tables}'
        )

    site.model = save_tiny_teacher(site.root / "teacher", trained_tokenizer)
    site.configure = configure
    turns = [
        {"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, sentences(4, 3), strict=True)
    ]
    answers = [{"prompt": text[:n], "response": text[n:]} for n, text in enumerate(sentences(16, 1), 5)]
    site.write("data/teacher_math.jsonl", [*answers, {"messages": turns}])
    site.write("data/raw/code/a.jsonl", sentences(12, 2, words=30))
    configure()
    return site

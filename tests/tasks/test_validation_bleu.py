"""With no further flag, --eval-bleu gives what `ccl score` gives."""

import json
import shlex
import shutil

import pytest
from fairseq.data import Dictionary
from fairseq_runs import PLUGIN, ccl, run, train, train_both, write_user_dir

from ccl_fairseq.compat.bleu import ValidationBleu
from ccl_fairseq.errors import CCLError
from ccl_fairseq.evaluation.scores import metrics

EVAL_BLEU = ["--eval-bleu", "--eval-bleu-args", '{"beam":1,"max_len_b":20}']
# Enough for a BLEU well above 0, validated once.
LEARN = EVAL_BLEU + shlex.split("--max-epoch 14 --validate-interval 14 --save-interval 14 --lr 0.02 --dropout 0.01")
BASELINE = ["--task", "translation", "--criterion", "label_smoothed_cross_entropy"]


def to_fake_chinese(line):
    return "".join(chr(0x4E00 + sum(map(ord, word))) for word in line.split()[:3]) + "是一个句子。"


def to_fake_moses_tokens(line):
    return f"{line.split()[0]} &quot; la &quot; , {line.split()[1]} ."


def prepared(corpus, folder, lang, write, *flags):
    """Prepare the corpus with its targets rewritten. The validation set has a character that training lacks."""
    shutil.copytree(corpus, folder)
    for split in ("train", "valid"):
        lines = list(map(write, (folder / f"{split}.xx").read_text().splitlines()))
        lines[0] = "龍鳳" * (split == "valid") + lines[0]
        (folder / f"{split}.{lang}").write_text("".join(f"{line}\n" for line in lines))
    splits = ["--train", folder / "train", "--valid", folder / "valid"]
    ccl("prepare", "text", *splits, "-s", "en", "-t", lang, "--out", folder / "bin", *flags)
    return folder


def bleu_from_ccl_score(folder, lang, capsys, *flags):
    decoding = ["--gen-subset", "valid", "--beam", 1, "--max-len-b", 20, "--cpu", "--user-dir", PLUGIN]
    result = run("generate", folder / "bin", "--path", folder / "checkpoint_last.pt", *decoding, *flags)
    (folder / "output.txt").write_text(result.ok().log)
    capsys.readouterr()
    ccl("score", folder / "output.txt", "--ref", folder / f"valid.{lang}", "-l", f"en-{lang}", "--json")
    bleu = json.loads(capsys.readouterr().out)[0]["bleu"]
    assert bleu > 5
    return round(bleu, 2)


def run_validate(folder, data, *flags):
    model = ["--task", "translation", "--path", folder / "checkpoint_last.pt", "--log-format", "json"]
    return run("validate", data, "--user-dir", PLUGIN, *model, "--batch-size", 8, "--cpu", *flags).ok()


@pytest.fixture(scope="module")
def chinese(corpus, tmp_path_factory):
    """Train on two ranks. The validation set has three batches, so one of them runs a dummy."""
    folder = prepared(corpus, tmp_path_factory.mktemp("chinese") / "all", "zh", to_fake_chinese, "--vocab-size", 120)
    first, _ = train_both(folder / "bin", folder, *LEARN, "--batch-size-valid", 8)
    return folder, first.column("valid", "bleu")


def test_bleu_in_chinese_on_two_ranks_equals_ccl_scores(chinese, capsys):
    folder, logged = chinese
    assert logged == [bleu_from_ccl_score(folder, "zh", capsys, "--post-process", "sentencepiece")]
    joined = run_validate(folder, folder / "bin", "--model-overrides", "{'eval_bleu_remove_bpe': 'sentencepiece'}")
    assert joined.column("valid", "bleu") == logged


def test_bleu_of_tokenised_bpe_under_the_stock_task_equals_ccl_scores(corpus, tmp_path, capsys):
    folder = prepared(corpus, tmp_path / "all", "de", to_fake_moses_tokens, "--bpe-merges", 60)
    logged = train(folder / "bin", folder, *LEARN, method=BASELINE).ok().column("valid", "bleu")
    assert logged == [bleu_from_ccl_score(folder, "de", capsys, "--post-process")]


def test_missing_references_are_rebuilt_from_subwords_with_a_warning(chinese, tmp_path):
    folder, (logged,) = chinese
    earlier = shutil.copytree(folder / "bin", tmp_path / "bin", ignore=shutil.ignore_patterns("*.ref.*"))
    result = run_validate(folder, earlier)
    assert "holds no references for valid" in result.log and "1 of its sentences have <unk>" in result.log
    assert 0 < abs(result.column("valid", "bleu")[0] - logged) < 1


REVERSING = """
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationConfig
from ccl_fairseq.tasks import CCLTranslationTask

@register_task("reversing", dataclass=TranslationConfig)
class Reversing(CCLTranslationTask):
    def load_dataset(self, split, **options):
        super().load_dataset(split, **options)
        pairs = self.datasets[split]
        pairs.src, pairs.tgt = ([side[row] for row in range(len(side))][::-1] for side in (pairs.src, pairs.tgt))
"""


def test_a_task_that_reorders_its_split_is_not_scored_against_other_references(chinese, tmp_path):
    method, plugin = ["--task", "reversing", "--criterion", "ccl_rdrop"], write_user_dir(tmp_path / "own", REVERSING)
    result = train(chinese[0] / "bin", tmp_path, *LEARN, "--max-update", 1, method=method, user_dir=plugin).ok()
    assert "has changed valid since loading it" in result.log and len(result.column("valid", "bleu")) == 1


def test_a_flag_for_another_score_gives_fairseqs_own(chinese):
    folder, logged = chinese
    result = run_validate(folder, folder / "bin", "--model-overrides", "{'eval_tokenized_bleu': True}")
    assert "With --eval-tokenized-bleu" in result.log and result.column("valid", "bleu") != logged


@pytest.mark.parametrize(("lang", "text", "tokenizer"), [("tgt", "这是一个句子", "zh"), ("xx", "นี่คือประโยค", "char")])
def test_the_script_decides_where_the_files_ending_does_not(lang, text, tokenizer):
    scorer = ValidationBleu("valid", [text], lang, Dictionary(), "sentencepiece")
    assert scorer.tokenizer == tokenizer and scorer.score({0: text}) == pytest.approx(100)


@pytest.mark.parametrize(("lang", "text", "extra"), [("ja", "", "ja"), ("ko", "", "ko"), ("tgt", "これは文です", "ja")])
def test_a_missing_tokeniser_is_refused_with_its_pip_command(monkeypatch, lang, text, extra):
    monkeypatch.setattr(metrics, "find_spec", lambda name: None)
    with pytest.raises(CCLError, match=rf"pip install 'sacrebleu\[{extra}\]'"):
        ValidationBleu("valid", [text], lang, Dictionary(), "sentencepiece")

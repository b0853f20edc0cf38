"""The sizes that the study runs at: each one's corpus, model, and the settings that validation chooses among."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ccl_fairseq.cli import main as ccl
from ccl_fairseq.data.pairs.parallel import Corpus
from ccl_fairseq.data.text.multi30k import find_multi30k
from ccl_fairseq.files.atomic import atomic_folder
from ccl_fairseq.workflows.compare.plan import Settings


@dataclass(frozen=True)
class Scale:
    source: str
    target: str
    write_text: Callable[[Path, Path], None]  # train, valid and test, from the corpus into a new folder
    prepare: str
    train: str
    generate: str
    compound_split: bool
    candidates: dict[str, list[Settings]]  # flags, without their dashes


def _a_third_of_multi30k(root: Path, out: Path) -> None:
    prefixes = find_multi30k(root, ("en", "de"), tokenised=False).prefixes
    with atomic_folder(out) as draft:
        for split, step in (("train", 3), ("valid", 1), ("test", 1)):
            pairs = itertools.islice(Corpus.open(prefixes[split], "en", "de").pairs(split), 0, None, step)
            for lang, lines in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
                (draft / f"{split}.{lang}").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _iwslt14(release: Path, out: Path) -> None:
    ccl(["prepare", "iwslt14", str(release), "--out", str(out)])


_EVERY_SCALE = (
    "--share-all-embeddings --label-smoothing 0.1 --optimizer adam --adam-betas (0.9,0.98) "
    "--lr-scheduler inverse_sqrt --warmup-init-lr 1e-7 --distributed-world-size 1 "
    "--eval-bleu --best-checkpoint-metric bleu --maximize-best-checkpoint-metric"
)
_LAYERS = "--{0}-layers 2 --{0}-embed-dim 128 --{0}-ffn-embed-dim 256 --{0}-attention-heads 4 --{0}-normalize-before"

SCALES = {
    "multi30k": Scale(
        source="en",
        target="de",
        write_text=_a_third_of_multi30k,
        prepare="--vocab-size 4000",
        train=f"{_EVERY_SCALE} --arch transformer {_LAYERS.format('encoder')} {_LAYERS.format('decoder')} "
        "--lr 3e-3 --warmup-updates 800 --max-tokens 1024 --max-tokens-valid 4096 --max-update 4824 --num-workers 0 "
        '--eval-bleu-remove-bpe sentencepiece --eval-bleu-args {"beam":1,"max_len_a":1.2,"max_len_b":10}',
        generate="--post-process sentencepiece --max-len-a 1.2 --max-len-b 10",
        compound_split=False,
        candidates={
            "baseline": [{"dropout": dropout} for dropout in (0.2, 0.3)],
            "rdrop": [{"dropout": 0.2, "ccl-alpha": alpha} for alpha in (5, 2, 1)],
            "rdrop-linear": [{"ccl-normalize": "max"}, {"ccl-normalize": "rank"}],
            "cipherdaug": [{"dropout": 0.2, "ccl-alpha": 1, "ccl-alpha-warmup": 500}],
        },
    ),
    # The paper's own settings, as in examples/iwslt14.
    "iwslt14": Scale(
        source="de",
        target="en",
        write_text=_iwslt14,
        prepare="--bpe-merges 10000 --max-length 1000",
        train=f"{_EVERY_SCALE} --arch transformer_iwslt_de_en --dropout 0.3 --weight-decay 1e-4 "
        "--lr 5e-4 --warmup-updates 4000 --max-tokens 4096 --max-update 300000 --keep-last-epochs 5 "
        "--eval-bleu-remove-bpe subword_nmt --eval-bleu-detok moses "
        '--eval-bleu-args {"beam":5,"max_len_a":1.2,"max_len_b":10}',
        generate="--post-process subword_nmt",
        compound_split=True,
        candidates={"rdrop": [{"ccl-alpha": 5}], "cipherdaug": [{"ccl-alpha": 5, "ccl-alpha-warmup": 500}]},
    ),
}

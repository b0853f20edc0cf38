"""The options of `ccl score`, `ccl difficulty` and `ccl report`. Light to import, for --help."""

from collections.abc import Sequence
from dataclasses import MISSING, dataclass
from pathlib import Path

from ..core.history import VALIDATION_SCORES
from ..core.settings import setting

DEFAULT_COMET = "Unbabel/wmt22-comet-da"


@dataclass
class ScoreOptions:
    ref: list[Path] = setting(MISSING, "the reference; repeat it for several", action="append")
    language_pair: str = setting(MISSING, "such as en-de; chooses BLEU's tokeniser", "SRC-TGT", short="-l")
    src: Path | None = setting(None, "the source text, to count the numbers and names kept, and for COMET")
    lowercase: bool = setting(False, "ignore case in BLEU and chrF")
    tokenize: str | None = setting(None, "the sacreBLEU tokeniser for BLEU (default: by the target language)", "NAME")
    compound_split: bool = setting(False, "add the tokenised, compound-split BLEU of IWSLT14 papers")
    comet: str | None = setting(None, "add COMET, by name or path (%(const)s)", "MODEL", nargs="?", const=DEFAULT_COMET)
    buckets: int = setting(3, "how many groups of difficulty to score", "N")
    by: str = setting("cl", "the table's column to group by", "COLUMN", type=str.lower)


@dataclass
class SplitOptions:
    """The options of `ccl difficulty`. What is None comes from the run."""

    split: str = setting(MISSING, "train, valid, test or any other of the data's splits")
    data: Path | None = setting(None, "the prepared folder (default: the run's), or a language model's records")
    criterion: str | None = setting(None, "whose views to use (default: the run's; for a baseline, ccl_rdrop)", "NAME")
    image_features: str | None = setting(None, "where the features are now (default: the run's)", "PATHS")
    user_dir: str | None = setting(None, "the plugin of a task or model of your own", "FOLDER")
    language_pair: str | None = setting(None, "for a language model, as in ccl finetune", "SRC-TGT", short="-l")
    max_length: int | None = setting(None, "for a language model, truncate an example to N tokens", "N")
    dtype: str | None = None


@dataclass
class ReportOptions:
    runs: list[Path]
    metric: str | None = setting(None, "the score to compare (default: one that most have)", choices=VALIDATION_SCORES)
    vanilla: Path | None = setting(None, "the run that the others must match (default: --ccl-schedule off)", "RUN")
    difficulty: Sequence[Path] = setting((), "tables (default: difficulty.*.tsv)", "TABLE", nargs="+", action="extend")
    hyp: Sequence[Path] = setting((), "translations, compared with the first", "FILE", nargs="+", action="extend")
    stages: Sequence[list[Path]] = setting(
        (), "a run's translations, early to late; repeatable", "FILE", nargs="+", action="append"
    )
    sentences: int = setting(10, "the length of each list of sentences", "N")

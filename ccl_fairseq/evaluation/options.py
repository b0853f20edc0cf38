"""The options of `ccl score`, `ccl difficulty` and `ccl report`. Light to import, for --help."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class ScoreOptions:
    ref: list[Path]
    language_pair: str
    src: Path | None = None
    lowercase: bool = False
    tokenize: str | None = None
    compound_split: bool = False
    comet: str | None = None


@dataclass
class SplitOptions:
    """The options of `ccl difficulty`. What is None comes from the run."""

    split: str
    data: Path | None = None
    criterion: str | None = None
    image_features: str | None = None
    user_dir: str | None = None
    language_pair: str | None = None
    max_length: int | None = None
    dtype: str | None = None


@dataclass
class ReportOptions:
    runs: list[Path]
    metric: str | None = None
    vanilla: Path | None = None
    difficulty: list[Path] = field(default_factory=list)
    hyp: list[Path] = field(default_factory=list)
    stages: list[list[Path]] = field(default_factory=list)  # a run's translations, from early to late
    buckets: int = 3
    by: str = "cl"
    sentences: int = 10

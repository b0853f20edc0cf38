"""One family of translators to a file."""

from .m2m100 import M2M100
from .marian import Marian
from .mbart import MBart, MBart50
from .nllb import Nllb
from .t5 import T5
from .whisper import Whisper

FAMILIES = (Marian, Nllb, M2M100, MBart50, MBart, T5, Whisper)

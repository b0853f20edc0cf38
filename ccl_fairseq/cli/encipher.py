"""`ccl encipher`, which enciphers standard input as the criterion ccl_cipherdaug needs it."""

import argparse
import itertools
import sys
from collections.abc import Iterable
from pathlib import Path

from ..data.augment.cipher import Alphabet, Cipher, stored_alphabet
from ..data.options import ALPHABETS
from ..errors import CCLError, note
from ..files.atomic import naming_write_errors, protect_inputs
from ..files.lines import STANDARD_INPUT, read_lines
from .parser import Parser


def add_flags(parser: Parser) -> None:
    parser.description = (
        "Move each letter of standard input K places along a ring, and write the lines to standard output."
    )
    parser.add_argument("--key", required=True, type=int, metavar="K", help="the shift; -K deciphers")
    parser.add_argument(
        "--alphabet",
        choices=ALPHABETS,
        help="latin: a to z, case kept (the default, without --data or --train); corpus: the training text's letters",
    )
    ring = parser.add_mutually_exclusive_group()
    ring.add_argument("--data", type=Path, metavar="FOLDER", help="use the ring that ccl prepare stored there")
    ring.add_argument("--train", type=Path, metavar="FILE", help="make the corpus ring from this text")


def run(args: argparse.Namespace) -> None:
    protect_inputs(Path("/dev/stdout"), filter(None, (STANDARD_INPUT, args.train)))  # as under `< text >> text`
    lines: Iterable[str] = read_lines(STANDARD_INPUT)
    if args.data:
        alphabet = stored_alphabet(args.data)
    elif args.train:
        alphabet = Alphabet.from_corpus(itertools.chain.from_iterable(read_lines(args.train)))
    elif args.alphabet == "corpus":
        lines = list(lines)
        alphabet = Alphabet.from_corpus(itertools.chain.from_iterable(lines))
        note("The ring is this input's own letters; --data or --train gives training's.")
    else:
        alphabet = Alphabet.latin()
    if args.alphabet not in (None, alphabet.name):
        raise CCLError(f"{args.data or args.train} gives the {alphabet.name} ring; drop it, or drop --alphabet.")
    if args.key % len(alphabet) == 0:
        raise CCLError(f"On a ring of {len(alphabet)} letters, --key {args.key} changes nothing; use another key.")
    cipher = Cipher(alphabet, args.key)
    with naming_write_errors(Path("standard output")):
        sys.stdout.buffer.writelines(f"{cipher(line)}\n".encode() for line in lines)
        sys.stdout.buffer.flush()

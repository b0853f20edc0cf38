"""Cut FreeDict's English-German dictionary down to a domain, and print it as a table for ccl train --dictionary.

It keeps the words that the English text has three times or more. FreeDict lists senses alphabetically, so each word
gets the translation that is commonest in the German text. The texts need not be parallel.
"""

import argparse
import gzip
import re
from collections import Counter
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dictionary", help="freedict-eng-deu.dict.dz, from Debian's dict-freedict-eng-deu")
    parser.add_argument("texts", type=Path, nargs=2, help="English and German text of the domain, but no test set")
    args = parser.parse_args()
    english, german = (Counter(re.findall(r"\w+", path.read_text("utf-8"))) for path in args.texts)
    with gzip.open(args.dictionary, "rt", encoding="utf-8") as file:
        entries = re.findall(r"^(\w+) /.*\n(.*)", file.read(), re.MULTILINE)
    pairs = {
        (word, translation.strip())
        for word, senses in entries
        if english[word] >= 3
        for translation in re.sub(r"<.*?>|\[.*?\]", "", senses).split(",")
        if german[translation.strip()]
    }
    print("en\tde")
    for pair in sorted(dict(sorted(pairs, key=lambda pair: (german[pair[1]], pair))).items()):
        print(*pair, sep="\t")


if __name__ == "__main__":
    main()

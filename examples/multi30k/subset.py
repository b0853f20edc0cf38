"""Copies the sentences of Multi30K whose photographs are at hand. Usage: subset.py ROOT IMAGE_DIR OUT"""

import sys
from pathlib import Path

from ccl_fairseq.data.images.extraction import find_photographs
from ccl_fairseq.data.images.image_lists import image_id, read_image_names
from ccl_fairseq.data.pairs.corpus import Corpus
from ccl_fairseq.data.text.multi30k import find_multi30k, write_multi30k_split
from ccl_fairseq.errors import CCLError, exit_on_error
from ccl_fairseq.files.atomic import atomic_folder


@exit_on_error()
def main() -> None:
    root, folder, out = map(Path, sys.argv[1:])
    if out.exists():
        raise CCLError(f"{out} exists; choose another.")
    found, (photographs, _) = find_multi30k(root, ("en", "de"), tokenised=False), find_photographs([folder])
    with atomic_folder(out) as draft:
        for split, prefix in found.prefixes.items():
            corpus = Corpus([prefix], ("en", "de"))
            rows = zip(corpus.pairs(split), read_image_names(found.image_lists[split], corpus.lines), strict=True)
            kept = [(*pair, name) for pair, name in rows if image_id(name) in photographs]
            print(f"{split}: {len(kept):,} of {corpus.lines:,} sentences have their photograph")
            if kept:
                write_multi30k_split(draft, Path(prefix).name, kept)


if __name__ == "__main__":
    main()

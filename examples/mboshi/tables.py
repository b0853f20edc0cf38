"""Write the Mboshi corpus as tables for `ccl train`: python tables.py CLONE FOLDER.

The French is lower-cased and has no punctuation but apostrophes and hyphens.
"""

import html
import sys
from pathlib import Path

clone, folder = map(Path, sys.argv[1:])
folder.mkdir(parents=True, exist_ok=True)
for split in ("train", "dev"):
    rows = [["audio", "tgt_text", "src_text"]]
    for wav in sorted((clone / "full_corpus_newsplit" / split).resolve().glob("*.wav")):
        texts = (wav.with_suffix(end).read_text(encoding="utf-8") for end in (".fr.cleaned.noPunct", ".mb.cleaned"))
        rows.append([str(wav), *(" ".join(html.unescape(text).split()) for text in texts)])
    if not rows[1:]:
        sys.exit(f"{clone} has no clips in full_corpus_newsplit/{split}; give a clone of the corpus.")
    for name, width in ((split, 3), (f"{split}-untranscribed", 2)):
        (folder / f"{name}.tsv").write_text("".join("\t".join(row[:width]) + "\n" for row in rows), encoding="utf-8")

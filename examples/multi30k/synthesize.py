"""Draws a synthetic corpus that needs its pictures, in Multi30K's layout. Usage: synthesize.py ROOT

The source says what to describe, and only the picture tells the colours and the shape.
"""

import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

from ccl_fairseq.data.text.multi30k import write_multi30k_split
from ccl_fairseq.files.atomic import atomic_folder

PICTURES = {"train": 240, "val": 20, "test_2016_flickr": 40}
COLOURS = {"red": "rot", "blue": "blau", "green": "grün", "yellow": "gelb", "black": "schwarz", "white": "weiß"}
CORNERS = {"Dreieck": 3, "Quadrat": 4, "Kreis": 60}
SENTENCES = {
    "What is in front?": "{shape} in {colour} vor {ground}",
    "What is behind?": "{ground} hinter {shape} in {colour}",
}
SIDE = 112


def draw(path: Path, rng: random.Random) -> dict[str, str]:
    shape, (colour, ground) = rng.choice(list(CORNERS)), rng.sample(list(COLOURS), 2)
    picture, radius = Image.new("RGB", (SIDE, SIDE), ground), rng.randint(30, 45)
    circle = (rng.randint(radius, SIDE - radius), rng.randint(radius, SIDE - radius), radius)
    ImageDraw.Draw(picture).regular_polygon(circle, CORNERS[shape], rng.randint(-10, 10), colour)
    picture.save(path)
    return {"shape": shape, "colour": COLOURS[colour], "ground": COLOURS[ground]}


def main() -> None:
    out, rng = Path(sys.argv[1]), random.Random(0)
    if out.exists():
        return
    with atomic_folder(out) as root:
        (root / "images").mkdir()
        for split, count in PICTURES.items():
            rows = []
            for name in (f"{split}_{number}.png" for number in range(count)):
                words = draw(root / "images" / name, rng)
                rows += [(source, target.format(**words), name) for source, target in SENTENCES.items()]
            write_multi30k_split(root, split, rows)


if __name__ == "__main__":
    main()

"""Reading what `ccl difficulty` and `ccl report` write, with nothing of ours."""

import base64
import csv
from html.parser import HTMLParser
from xml.etree import ElementTree


def read_tsv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def numbers(rows, name):
    """Return one column of the rows as floats."""
    return [float(row[name]) for row in rows]


def write_tsv(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **{"delimiter": "\t", **dialect})
        writer.writeheader()
        writer.writerows(rows)
    return path


class Page(HTMLParser):
    """A parsed report. Its `tables` and `sentences` are keyed by the caption above them."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.tables, self.sentences, self.paragraphs, self.plots = set(), [], {}, {}, [], {}
        self._text = self._caption = ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        self.links += [attributes[key] for key in ("src", "href") if key in attributes]
        self._text = "" if tag != "strong" else self._text
        if tag == "tr":
            self.tables.setdefault(self._caption, []).append([])
        if tag == "img":
            svg = ElementTree.fromstring(base64.b64decode(attributes["src"].partition(",")[2]))
            self.plots[attributes["alt"]] = [each.text for each in svg.iterfind(".//{*}text")]

    def handle_data(self, data):
        self._text += data

    def handle_endtag(self, tag):
        if tag == "summary":
            self._caption = self._text
        elif tag in ("th", "td"):
            self.tables[self._caption][-1].append(self._text)
        elif tag == "dd":
            self.sentences.setdefault(self._caption, []).append(self._text)
        elif tag == "p":
            self.paragraphs.append(self._text)

    def table(self, start):
        """Return the rows of the first table whose caption begins with `start`."""
        return next(rows for caption, rows in self.tables.items() if caption.startswith(start))

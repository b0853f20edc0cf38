"""A MkDocs hook that brings in the files outside docs/ that the manual links to, such as the recipes' READMEs.

Pages link to each other by their paths in the repository, so that the links work on a git host. On the site, docs/ is
the root, and a file from elsewhere keeps its path: `../examples/fsdp.yaml` becomes `examples/fsdp.yaml`.
"""

import os
import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

REPOSITORY = Path(__file__).resolve().parents[2]
DOCS = REPOSITORY / "docs"

# The path of a relative link, without its anchor.
_LINK = re.compile(r"(?<=\]\()[^\s:#()]+(?=[#)])")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    unread = [_source(file) for file in files.documentation_pages()]
    while unread:
        page = unread.pop()
        for link in _LINK.findall(page.read_text(encoding="utf-8")):
            target = (page.parent / link).resolve()
            if _is_in_repository(target) and _on_site(target) not in files.src_uris:
                file = File(_on_site(target), str(REPOSITORY), config.site_dir, config.use_directory_urls)
                files.append(file)
                if file.is_documentation_page():
                    unread.append(target)
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    def relink(link: re.Match[str]) -> str:
        target = (_source(page.file).parent / link[0]).resolve()
        if not _is_in_repository(target):
            return link[0]  # MkDocs will report it
        return os.path.relpath(_on_site(target), Path(page.file.src_uri).parent)

    return _LINK.sub(relink, markdown)


def _source(file: File) -> Path:
    return Path(file.abs_src_path or "")


def _is_in_repository(path: Path) -> bool:
    return path.is_relative_to(REPOSITORY) and path.is_file()


def _on_site(path: Path) -> str:
    if path == REPOSITORY / "README.md":
        return "index.md"  # MkDocs would write both to index.html
    return path.relative_to(DOCS if path.is_relative_to(DOCS) else REPOSITORY).as_posix()

"""MkDocs hooks that bring in what lies outside docs/: the pages at the repository's root, and the package's source."""

import posixpath
import re
import shutil
import tempfile
import tomllib
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.plugins import event_priority
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_ROOT = Path(__file__).parents[1]
_FROM_THE_ROOT = ("README.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE")
_RELATIVE_LINK = re.compile(r"(?<=\]\()[\w.][\w./-]*(?=[#)])")
_STAGE = tempfile.TemporaryDirectory(prefix="wcompress-manual-")


@event_priority(100)  # before mkdocstrings reads its paths
def on_config(config: MkDocsConfig) -> None:
    """Three folders install as one package, so mkdocstrings reads a copy that is laid out as the installed one."""
    folders = tomllib.loads((_ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]["package-dir"]
    shutil.rmtree(_STAGE.name)
    for package, folder in sorted(folders.items()):
        copy = Path(_STAGE.name, *package.split("."))
        shutil.copytree(_ROOT / folder, copy, ignore=shutil.ignore_patterns("__pycache__", "*.so", "*.pyd"))
    config.plugins["mkdocstrings"].config["handlers"]["python"]["paths"] = [_STAGE.name]


def on_files(files: Files, config: MkDocsConfig) -> None:
    for name in _FROM_THE_ROOT:
        files.append(File(name, str(_ROOT), config.site_dir, config.use_directory_urls))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Links are written for the repository. One that leads nowhere there leads nowhere in the site either."""
    folder = "" if page.file.src_uri in _FROM_THE_ROOT else "docs"

    def in_the_site(link: re.Match[str]) -> str:
        path = posixpath.normpath(posixpath.join(folder, link[0]))
        if path in _FROM_THE_ROOT:
            return path
        return posixpath.relpath(path, "docs") if (_ROOT / path).exists() else f"missing/{path}"

    return _RELATIVE_LINK.sub(in_the_site, markdown)

"""Markdown files and scripts as notebooks. jupytext reads them, and is imported only when one is met."""

import contextlib
import json
import os
import re
import warnings
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from harness import limits

_MYST_ONLY = (".myst", ".mystnb", ".mnb")
_MARKDOWN = (".md", ".markdown")
_WITH_CHUNKS = (".Rmd", ".qmd")
_SCRIPTS = ".py .R .r .jl .sh .ps1 .js .ts .scala .java .groovy .cs .fsx .fs .cpp .rs .hs .m .clj .sage .do"
EXTENSIONS = (*_MARKDOWN, *_MYST_ONLY, *_WITH_CHUNKS, *_SCRIPTS.split())

_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?\n)??---[ \t]*$", re.DOTALL | re.MULTILINE)
_MYST_HEADER = re.compile(r"^(kernelspec:|jupytext:|file_format: *mystnb)", re.MULTILINE)
_COMMENT = r"(?:#'?|//|--|;;|%)"
_SCRIPT_MARKER = re.compile(
    rf"^{_COMMENT}(?: ?%%(?:\s|$)| \+(?: *$| [\[{{]| [\w.-]+=)| In\[[0-9 ]*\]| <codecell>| jupyter: *$)",
    re.MULTILINE,
)
_CHUNK = re.compile(r"^```+ *\{\w+[ ,}]", re.MULTILINE)
_CELL_DIRECTIVE = re.compile(r"\{ *code[-_ ]?cel{1,3}s? *\}", re.IGNORECASE)  # also as it is misspelt
_COLON_CELL = re.compile(rf"\s*:{{3,}} *{_CELL_DIRECTIVE.pattern}", re.IGNORECASE)
_FILLED_CELL = re.compile(r"^```\{code-cell\}.*\n(?::.*\n|\n)*[\w%!#]", re.MULTILINE)
_DIRECTIVE_WITH_MARKDOWN = re.compile(r"\{(?!code\b|sourcecode)")
_LEADING_COMMENT = re.compile(rf"(?:\s|{_COMMENT})*")


def is_text_format(path: str) -> bool:
    return path.endswith(EXTENSIONS)


def is_marked_as_notebook(path: Path) -> bool:
    """Whether it has a notebook's header or cell markers, which a README or a module doesn't."""
    try:
        if not path.is_file() or path.stat().st_size > limits.NOTEBOOK_BYTES:
            return False
        text = path.read_text("ascii", "ignore").replace("\0", "")  # the marks show in any encoding
    except OSError:
        return True  # so that it fails with its cause, and is not passed over
    if path.suffix in _WITH_CHUNKS:
        return bool(_CHUNK.search(text))
    if path.suffix not in _MARKDOWN:
        return path.suffix in _MYST_ONLY or bool(_SCRIPT_MARKER.search(text))
    return bool(re.search(r"(?m)^jupyter:", _header(text))) or _is_myst(text)


def has_myst_code(path: Path) -> bool:
    """A quick look, which parses no further than the first cell. False proves nothing."""
    with contextlib.suppress(OSError):
        text = path.read_text("utf-8", "replace") if path.suffix in (*_MARKDOWN, *_MYST_ONLY) else ""
        if cell := _FILLED_CELL.search(text):
            return any(_code_cell_lines(text[: cell.end()], 1))
    return False


def paired_files(path: Path) -> list[Path]:
    """Return the other files that jupytext keeps in step with this one, by its header or configuration."""
    from jupytext.formats import long_form_multiple_formats, read_metadata
    from jupytext.paired_paths import find_base_path_and_format, paired_paths

    with contextlib.suppress(Exception), warnings.catch_warnings():  # reading it will say what is wrong
        warnings.simplefilter("ignore")
        config, twin = _configuration(path.parent), path.with_suffix(".ipynb")
        stated = _formats(read_metadata(path.read_text("utf-8-sig"), path.suffix))
        stated = stated or (config and config.default_formats(str(path)))
        if not stated and twin.is_file():
            stated = _formats(json.loads(twin.read_bytes())["metadata"])
        if formats := long_form_multiple_formats(stated):
            _, own_format = find_base_path_and_format(str(path), formats)
            files = [Path(os.path.normpath(file)) for file, _ in paired_paths(str(path), own_format, formats)]
            return [file for file in files if file != path and file.is_file()]
    return []


def parse_text_notebook(text: str, path: Path) -> dict[str, Any]:
    """Each cell's metadata gets `nbharness.line`. jupytext raises errors of any type on a bad file."""
    import jupytext

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if path.suffix == ".qmd":
            read = _read_quarto(text)
        else:
            read = jupytext.reads(text, _format(text, path.suffix), config=_configuration(path.parent))
    notebook: dict[str, Any] = json.loads(json.dumps(read, default=str))  # YAML has dates
    metadata = notebook["metadata"]
    if language := metadata.get("jupytext", {}).get("main_language"):
        metadata.setdefault("language_info", {"name": language})
    _number_lines(notebook["cells"], text.split("\n"))
    for number, cell in enumerate(notebook["cells"], 1):
        cell["id"] = f"cell-{number}"  # jupytext's are random
        if cell["cell_type"] == "code":
            _apply_options(cell, path.parent)
    return notebook


def _header(text: str) -> str:
    front_matter = _FRONT_MATTER.match(text)
    return front_matter[1] or "" if front_matter else ""


def code_cells_left_as_text(notebook: dict[str, Any]) -> Iterator[int]:
    """Yield each one's line. jupytext and MyST-NB run only those at the top level, spelt exactly."""
    for cell in notebook["cells"]:
        if cell["cell_type"] == "markdown":
            yield from _code_cell_lines(cell["source"], cell["metadata"]["nbharness"]["line"])


def _code_cell_lines(markdown: str, first_line: int) -> Iterator[int]:
    """Leaves out those that a page only shows, inside a block of code."""
    if not _CELL_DIRECTIVE.search(markdown):
        return
    from jupytext.myst import get_parser

    for token in get_parser().parse(markdown):
        line, info = first_line + (token.map[0] if token.map else 0), token.info.strip()
        if token.type == "inline":
            texts = enumerate(token.content.split("\n"), line)
            yield from (number for number, text in texts if _COLON_CELL.match(text))
        elif token.type == "fence" and _CELL_DIRECTIVE.match(info):
            yield line
        elif token.type == "fence" and _DIRECTIVE_WITH_MARKDOWN.match(info):
            yield from _code_cell_lines(token.content, line + 1)


def _is_myst(text: str) -> bool:
    return bool(_MYST_HEADER.search(_header(text))) or any(_code_cell_lines(text, 1))


def _format(text: str, extension: str) -> dict[str, str]:
    """A header that names the format wins. Left to guess, jupytext takes any `:::` for Pandoc's."""
    if extension not in _MARKDOWN or re.search(r"(?m)^:::+ *\{\.cell", text):
        return {"extension": extension}
    return {"extension": extension, "format_name": "myst" if _is_myst(text) else "markdown"}


def _formats(metadata: dict[str, Any]) -> Any:
    return metadata.get("jupytext", {}).get("formats")


@lru_cache(maxsize=1024)
def _configuration(folder: Path) -> Any:
    from jupytext.config import load_jupytext_config

    return load_jupytext_config(str(folder / "notebook"))


def _read_quarto(text: str) -> Any:
    """Its chunks are R Markdown's, so reading it needs no `quarto` command, as jupytext's own way does."""
    import jupytext
    from ruamel.yaml import YAML

    yaml = YAML(typ="safe", pure=True)
    header = yaml.load(_header(text)) or {}
    notebook = jupytext.reads(_FRONT_MATTER.sub("", text, count=1) if header else text, "Rmd")
    jupyter = header.get("jupyter") or {}
    notebook.metadata.update({"kernelspec": {"name": jupyter}} if isinstance(jupyter, str) else jupyter)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            options = yaml.load("\n".join(re.findall(r"(?m)^# ?\| ?(.*)", cell.source))) or {}
            cell.metadata.update({key: options[key] for key in ("tags", "eval", "error") if key in options})
    return notebook


def _apply_options(cell: dict[str, Any], folder: Path) -> None:
    """`eval` and `error` are R Markdown's and Quarto's, and `load` is MyST's."""
    metadata = cell["metadata"]
    for option, value, tag in (("eval", False, "skip-execution"), ("error", True, "raises-exception")):
        if metadata.get(option) is value:
            tags = metadata.get("tags") or []
            metadata["tags"] = [*(tags if isinstance(tags, list) else [tags]), tag]
    if isinstance(metadata.get("load"), str):
        cell["source"] = (folder / metadata["load"]).read_text("utf-8-sig")


def _number_lines(cells: list[dict[str, Any]], lines: list[str]) -> None:
    """jupytext keeps no places, so each cell is looked for below the one before, comment signs aside."""
    bare = [_bare(line) for line in lines]
    position = 0
    for cell in cells:
        wanted = [_bare(line) for line in cell["source"].split("\n")]
        # A cell in another language gets a first line that is not in the file, such as %%bash.
        found = (_find(wanted, bare, position, added) for added in (0, 1) if any(wanted[added:]))
        start = next((index for index in found if index is not None), None)
        cell["metadata"]["nbharness"] = {"line": min((position if start is None else start) + 1, len(lines))}
        if start is not None:
            position = start + len(wanted)


def _find(wanted: list[str], lines: list[str], position: int, added: int) -> int | None:
    rest = wanted[added:]
    for index in range(max(position, added), len(lines)):
        if lines[index] == rest[0] and lines[index : index + len(rest)] == rest:
            return index - added
    return None


def _bare(line: str) -> str:
    return _LEADING_COMMENT.sub("", line, count=1).rstrip()

"""YAML as a tree of text, lists and mappings that know where they stand. No scalar is interpreted here."""

import codecs
import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from specrun.errors import LFS_CAUSE, LFS_POINTER, Problem, SpecError

MOST_BYTES = 16 << 20
MOST_DEPTH = 64
MOST_NODES = 1_000_000
MOST_ALIASED_NODES = 200_000
_QUOTE_HINT = "; put quotes around an expression that starts with [ or >, or that holds a comma inside {...} or [...]"
_UNSET: Any = object()


class Mark(NamedTuple):
    line: int
    column: int


class Text(str):
    """A scalar's source text, or a computed value that stands in for one."""

    mark: Mark
    value: Any = _UNSET
    block_column = 0
    """For a block, which starts on the line after its mark, the column of its lines."""

    @property
    def is_computed(self) -> bool:
        return self.value is not _UNSET

    def mark_of_line(self, line: int) -> Mark:
        """Lines count from 0, at the first that is not blank."""
        if not self.block_column:
            return self.mark
        blank = self[: len(self) - len(self.lstrip())].count("\n")
        return Mark(self.mark.line + 1 + blank + line, self.block_column)


class Items(list["Node"]):
    mark: Mark


class Fields(dict[str, "Node"]):
    """The keys are `Text` too."""

    mark: Mark
    end_line = 0


Node = Text | Items | Fields


class LocatedError(Exception):
    """A fault at one place of the file in hand."""

    def __init__(self, mark: Mark, cause: str) -> None:
        super().__init__(mark, cause)
        self.mark, self.cause = mark, cause


def text_at(mark: Mark, text: str = "", value: Any = _UNSET) -> Text:
    node = Text(text)
    node.mark = mark
    if value is not _UNSET:
        node.value = value
    return node


def texts_in(node: Node) -> Iterator[Text]:
    if isinstance(node, Text):
        yield node
    else:
        for child in node if isinstance(node, Items) else (part for pair in node.items() for part in pair):
            yield from texts_in(child)  # type: ignore[arg-type]


def _first_bytes(file: Path, shown: str) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise SpecError([Problem(shown, 1, 1, f"cannot read the file: {error.strerror}")]) from None


def read_bytes(file: Path, shown: str) -> bytes:
    if len(data := _first_bytes(file, shown)) > MOST_BYTES:
        raise SpecError([Problem(shown, 1, 1, f"the file is over {MOST_BYTES >> 20} MiB; keep tensors in .npy files")])
    if data.startswith(LFS_POINTER):
        raise SpecError([Problem(shown, 1, 1, LFS_CAUSE)])
    return data


def is_model(file: Path) -> bool:
    """Whether it is a model that is run without a spec."""
    return file.suffix.lower() == ".onnx"


def is_lfs_pointer(file: Path) -> bool:
    """Whether it only stands for a file that Git LFS has not fetched."""
    return _first_bytes(file, str(file)).startswith(LFS_POINTER)


def is_spec(file: Path) -> bool:
    """A YAML file with tests and no version, or with either key in capitals, is a spec with a fault."""
    return not {"specrun", "tests"}.isdisjoint(key.strip().lower() for key in _top_level_keys(file))


def _top_level_keys(file: Path) -> set[str]:
    """Of a YAML file that may be a spec: as many as can be read. None for any other file."""
    data = _first_bytes(file, str(file))
    words = data.replace(b"\0", b"").lower()
    if b"specrun" not in words and not (b"compute" in words and b"inputs" in words):
        return set()
    keys, depth, is_key = set(), 0, True
    try:
        for event in yaml.parse(data, yaml.CBaseLoader):
            if depth == 1 and isinstance(event, yaml.NodeEvent):
                if is_key and isinstance(event, yaml.ScalarEvent):
                    keys.add(event.value)
                is_key = not is_key
            if (isinstance(event, yaml.SequenceStartEvent) and not depth) or depth > MOST_DEPTH or "specrun" in keys:
                break
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
    except yaml.YAMLError:
        keys.update(key.decode() for key in re.findall(rb"(?m)^(\w+) *:", words))
        keys.update(key.decode() for key in re.findall(rb"(specrun)\s*:\s*\d+\s", words))
    return keys


def read_documents(data: bytes, faults: list[LocatedError]) -> list[Node]:
    """Faults that leave the rest readable are added to the list; any other is raised."""
    composer = _Composer(data, faults)
    try:
        for event in yaml.parse(data, yaml.CBaseLoader):
            composer.take(event)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, data) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise LocatedError(Mark(line, 1), f"{error.reason}; save the file as UTF-8") from None
    return [document for document in composer.documents if document != ""]


def _syntax_error(error: yaml.MarkedYAMLError, data: bytes) -> LocatedError:
    assert error.problem_mark is not None
    mark = Mark(error.problem_mark.line + 1, error.problem_mark.column + 1)
    lines = lines_of(data)
    for number in range(max(mark.line - 2, 0), min(mark.line, len(lines))):
        if match := re.search(r"(?:^ *-?|:)\xa0", lines[number]):
            return LocatedError(Mark(number + 1, match.end()), "this is a no-break space; type a plain one")
    line = "".join(lines[mark.line - 1 : mark.line])
    if re.match(r"[ -]*\t", line) or line[mark.column - 1 : mark.column] == "\t":
        return LocatedError(Mark(mark.line, line.index("\t") + 1), "this is a tab; indent with spaces, not tabs")
    if line.startswith("```"):
        return LocatedError(mark, "this is no YAML; remove the Markdown fence")
    begun = error.context_mark
    context = f" ({error.context}, from line {begun.line + 1})" if error.context and begun else ""
    return LocatedError(mark, f"{error.problem}{context}{_syntax_hint(error, line)}")


def _syntax_hint(error: yaml.MarkedYAMLError, line: str) -> str:
    if "alias" in str(error.context):
        return "; put quotes around text that starts with *"
    if re.search(r"[\[{>]", line) and "nesting" not in str(error.problem):
        return _QUOTE_HINT
    if "mapping values" in str(error.problem):
        return "; check the indentation, and put quotes around text that holds a colon"
    return ""


class _Open:
    """A list or mapping that is being filled."""

    def __init__(self, node: Items | Fields, event: Any, count: int) -> None:
        self.node, self.anchor, self.flow, self.count_before = node, event.anchor, event.flow_style, count
        self.key: Node | None = None
        self.merged: list[Fields] = []
        self.depth = 1


class _Composer:
    """Builds from events, without recursion, since PyYAML's own composer overflows the C stack on deep files."""

    def __init__(self, data: bytes, faults: list[LocatedError]) -> None:
        self.data, self.faults, self.count, self.aliased = data, faults, 0, 0
        self.documents: list[Node] = []
        self.stack: list[_Open] = []
        self.anchors: dict[str, tuple[Node, int, int]] = {}

    def take(self, event: Any) -> None:
        if isinstance(event, yaml.CollectionEndEvent):
            done = self.stack.pop()
            if isinstance(done.node, Fields):
                done.node.end_line = event.start_mark.line + bool(done.flow) if event.start_mark else 0
                for key, value in (pair for merged in done.merged for pair in merged.items()):
                    done.node.setdefault(key, value)
            self._add(done.node, done.anchor, self.count - done.count_before, done.depth)
        elif isinstance(event, yaml.NodeEvent):
            self._node(event)

    def _node(self, event: Any) -> None:
        mark = Mark(event.start_mark.line + 1, event.start_mark.column + 1)
        self.count += 1
        if self.count > MOST_NODES:
            raise LocatedError(mark, f"the file holds over {MOST_NODES:,} values; keep tensors in .npy files")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), mark)
        if event.tag and not re.fullmatch(r"!|tag:yaml.org,2002:(str|int|float|bool|null|seq|map|merge)", event.tag):
            self.faults.append(LocatedError(mark, f"a spec is plain data, and takes no tag such as {event.tag}"))
        if isinstance(event, yaml.ScalarEvent):
            text = text_at(mark, event.value)
            is_in_flow = not event.style and self.stack and self.stack[-1].flow
            if event.style in ("|", ">"):
                text.block_column = self._indentation(mark.line) + 1
            elif is_in_flow and text.count("(") > text.count(")"):
                raise LocatedError(mark, f"{event.value!r} is cut short by its comma{_QUOTE_HINT}")
            return self._add(text, event.anchor, 1, 0)
        node = Items() if isinstance(event, yaml.SequenceStartEvent) else Fields()
        node.mark = mark
        self.anchors.pop(event.anchor, None)
        self.stack.append(_Open(node, event, self.count))
        return self._check_depth(mark, 0)

    @cached_property
    def _lines(self) -> list[str]:
        return lines_of(self.data)

    def _indentation(self, start: int) -> int:
        """Of the first line from this one on that is not blank. Lines count from 0."""
        lines = (self._lines[i] for i in range(start, len(self._lines)))
        return next((len(line) - len(line.lstrip(" ")) for line in lines if line.strip()), 0)

    def _check_depth(self, mark: Mark, below: int) -> None:
        if len(self.stack) + below > MOST_DEPTH:
            raise LocatedError(mark, f"lists and mappings are nested more than {MOST_DEPTH} deep")

    def _alias(self, anchor: str, mark: Mark) -> None:
        if anchor not in self.anchors:
            raise LocatedError(mark, f"*{anchor} names no anchor that is complete here; quote text that starts with *")
        node, size, depth = self.anchors[anchor]
        self.count, self.aliased = self.count + size, self.aliased + size
        if self.aliased > MOST_ALIASED_NODES:
            raise LocatedError(mark, f"aliases expand to over {MOST_ALIASED_NODES:,} values")
        self._check_depth(mark, depth)
        self._add(node, None, size, depth)

    def _add(self, node: Node, anchor: str | None, size: int, depth: int) -> None:
        if anchor:
            self.anchors[anchor] = node, size + (len(node) // 64 if isinstance(node, Text) else 0), depth
        if not self.stack:
            return self.documents.append(node)
        parent = self.stack[-1]
        if depth:
            parent.depth = max(parent.depth, depth + 1)
        if isinstance(parent.node, Items):
            return parent.node.append(node)
        key, parent.key = parent.key, node if parent.key is None else None
        if key is None:
            return None
        if not isinstance(key, Text):
            raise LocatedError(key.mark, f"a key must be a word or a number{_QUOTE_HINT}")
        if key == "<<":
            for merged in node if isinstance(node, Items) else [node]:
                if not isinstance(merged, Fields):
                    raise LocatedError(key.mark, "<< merges a mapping, or a list of mappings")
                parent.merged.append(merged)
        elif key in parent.node:
            self.faults.append(LocatedError(key.mark, f"the key {str(key)!r} is repeated"))
        else:
            parent.node[key] = node
        return None


@lru_cache(maxsize=64)
def source_lines(file: str, first: int, last: int) -> str:
    """A test with the defaults and definitions above it, to show beside its failure. Lines count from 1."""
    if is_model(Path(file)):
        return ""
    try:
        lines = lines_of(read_bytes(Path(file), file))
    except SpecError:
        return ""
    above = "\n".join(lines[: first - 1]).rpartition("\n---")[2] + "\n"
    shared = "".join(re.findall(r"^(?:defaults|define):.*\n(?:[ #].*\n|\n)*", above, re.MULTILINE))
    own = "\n".join(lines[first - 1 : min(max(first, last), first + 199)]).strip("\n")
    return (f"{shared[:10_000].rstrip()}\ntests:\n{own}" if shared else own)[:20_000]


def lines_of(data: bytes) -> list[str]:
    """Decoded as YAML is: UTF-16 after its byte-order mark, else UTF-8."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace").splitlines()

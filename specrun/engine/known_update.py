"""`--update-known-failures`: bringing a user's file into line with a run, and keeping their comments."""

import io
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq

from specrun.backends.base import BackendInfo
from specrun.engine.known import FORMAT_VERSION, VERSION_KEY, framework_version, read_entries
from specrun.judging.result import Result
from specrun.spec.nodes import lines_of


class Update(NamedTuple):
    text: str
    added: int
    removed: int


def updated(file: Path, results: Sequence[Result], infos: Mapping[str, BackendInfo]) -> Update:
    """New entries name each failing case in full, for this backend and this minor version only.

    An id is removed when its case passed, if it is no pattern and its entry is for that backend alone.
    """
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 1000
    yaml.indent(mapping=2, sequence=4, offset=2)
    before = "".join(f"{line}\n" for line in lines_of(file.read_bytes() if file.exists() else b""))
    document = yaml.load(before) or yaml.load(f"{before}{VERSION_KEY}: {FORMAT_VERSION}\n")
    nodes = document["failures"] = document.get("failures") or CommentedSeq()
    passed = {(result.backend, _narrowest(result.id)) for result in results if result.outcome == "xpassed"}
    removed = 0
    for position, entry in reversed(list(enumerate(read_entries(file) if before else []))):
        info = infos.get(entry.backends[0]) if len(entry.backends) == 1 else None
        gone = [i for i, id_ in enumerate(entry.ids) if info and entry.is_for(info) and (info.name, id_) in passed]
        removed += len(gone)
        for index in reversed(gone) if len(gone) < len(entry.ids) else ():
            del nodes[position]["ids"][index]
        if len(gone) == len(entry.ids):
            del nodes[position]
    groups = defaultdict(list)
    for result in sorted((result for result in results if result.failed), key=lambda result: result.id):
        groups[result.backend, result.id.partition("[")[0], _reason(result)].append(_narrowest(result.id))
    for (backend, _, reason), ids in groups.items():
        release = ".".join(framework_version(infos[backend]).split(".")[:2])
        nodes.append({"ids": ids, "backend": backend, "versions": f"=={release}.*", "reason": reason})
    nodes.fa.set_block_style()
    stream = io.StringIO()
    yaml.dump(document, stream)
    return Update(_with_lost_comments(before, stream.getvalue()), sum(map(len, groups.values())), removed)


def _narrowest(id_: str) -> str:
    """A label such as x*y must not become a pattern for other cases."""
    return id_.replace("*", "?")


def _reason(result: Result) -> str:
    causes: list[Any] = [check.get("cause") for check in result.checks]
    headline = re.sub(r"[\d,]+ of [\d,]+ ", "", result.message.partition("\n")[0])[:200]
    return str(next(filter(None, causes), headline))


def _with_lost_comments(before: str, after: str) -> str:
    """A comment goes with the line before it, so removing an entry takes comments along. They move to the end."""
    comments = re.findall(r"(?m)(?:^|\s)(#.*)$", before)
    return after + "".join(f"{comment}\n" for comment in comments if comment not in after)

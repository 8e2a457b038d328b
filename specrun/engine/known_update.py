"""`--update-known-failures`: bringing a user's file into line with a run, and keeping their comments."""

import io
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from specrun.backends.base import BackendInfo
from specrun.engine.known import Index
from specrun.engine.known_file import FORMAT_VERSION, VERSION_KEY, Entry, framework_version, read_entries
from specrun.engine.session import Finished
from specrun.judging.result import Result
from specrun.judging.signature import Signature, order_of_size, signature_of
from specrun.judging.symptom import headline
from specrun.spec.nodes import lines_of

_LONGEST_REASON = 200


class Update(NamedTuple):
    """The file's new text, and how many ids were added and removed."""

    text: str
    added: int
    removed: int


def updated(file: Path, finished: Sequence[Finished], infos: Mapping[str, BackendInfo]) -> Update:
    """New entries name each failing case in full, with its symptom, for this backend and this minor version only.

    An id is removed when its case passed, if it is no pattern and its entry is for that backend alone.
    The file may have changed since the run read it.
    """
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 1000
    yaml.indent(mapping=2, sequence=4, offset=2)
    before = "".join(f"{line}\n" for line in lines_of(file.read_bytes() if file.exists() else b""))
    entries = read_entries(file) if before else []
    document = yaml.load(before) or yaml.load(f"{before}{VERSION_KEY}: {FORMAT_VERSION}\n")
    nodes = document["failures"] = document.get("failures") or CommentedSeq()
    indexes = {name: Index([entry for entry in entries if entry.is_for(info)]) for name, info in infos.items()}
    failures = [
        result
        for case, result in finished
        if result.failed and not any(entry.excuses(result) for entry in indexes[result.backend].listing(case))
    ]
    # A shard's share of a sweep says nothing of the rest.
    passed = [result for _, result in finished if result.outcome == "xpassed" and result.part is None]
    removed = _remove(nodes, entries, passed, infos)
    if failures:
        document[VERSION_KEY] = FORMAT_VERSION
        nodes.extend(_new_entries(failures, infos))
    nodes.fa.set_block_style()
    stream = io.StringIO()
    yaml.dump(document, stream)
    return Update(_with_lost_comments(before, stream.getvalue()), len(failures), removed)


def _remove(nodes: Any, entries: Sequence[Entry], passed: Sequence[Result], infos: Mapping[str, BackendInfo]) -> int:
    """The answer is how many ids went."""
    ids, removed = {(result.backend, _narrowest(result.id)) for result in passed}, 0
    for position, entry in reversed(list(enumerate(entries))):
        info = infos.get(entry.backends[0]) if len(entry.backends) == 1 else None
        if info is None or not entry.is_for(info):
            continue
        gone = [index for index, id_ in enumerate(entry.ids) if (info.name, id_) in ids]
        removed += len(gone)
        if len(gone) == len(entry.ids):
            del nodes[position]
        else:
            for index in reversed(gone):
                del nodes[position]["ids"][index]
    return removed


def _new_entries(failures: Sequence[Result], infos: Mapping[str, BackendInfo]) -> list[dict[str, Any]]:
    groups: dict[Any, list[Result]] = defaultdict(list)
    for result in sorted(failures, key=lambda result: result.id):
        signature = signature_of(result)
        alike = signature._replace(ulp=None, elements=None), order_of_size(signature)
        groups[result.backend, result.id.partition("[")[0], _reason(result), alike].append(result)
    return [
        {
            "ids": [_narrowest(result.id) for result in results],
            "backend": backend,
            "versions": f"=={'.'.join(framework_version(infos[backend]).split('.')[:2])}.*",
            "reason": reason,
            "symptom": symptom_node(list(map(signature_of, results))),
        }
        for (backend, _, reason, _), results in groups.items()
    ]


def symptom_node(signatures: Sequence[Signature]) -> CommentedMap:
    """The value of `symptom` that covers all of these."""
    kinds = sorted({str(kind) for signature in signatures for kind in signature.kinds})
    ulp = max((x.ulp for x in signatures if x.ulp is not None), default=None)
    fields = {
        "kind": kinds if kinds[1:] else kinds[0],
        "ulp": ulp and float(f"{min(ulp, 1e308):.2g}"),
        "elements": max(x.elements or 0 for x in signatures),
        "exception": signatures[0].exception,
        "seed": signatures[0].seed,
    }
    node = CommentedMap({key: value for key, value in fields.items() if value})
    node.fa.set_flow_style()
    return node


def _narrowest(id_: str) -> str:
    """A label such as x*y must not become a pattern for other cases."""
    return id_.replace("*", "?")


def _reason(result: Result) -> str:
    causes = (check["cause"] for check in result.checks if check.get("cause"))
    return str(next(causes, re.sub(r"[\d,]+ of [\d,]+ ", "", headline(result))[:_LONGEST_REASON]))


def _with_lost_comments(before: str, after: str) -> str:
    """A comment goes with the line before it, so removing an entry takes comments along. They move to the end."""
    comments = re.findall(r"(?m)(?:^|\s)(#.*)$", before)
    return after + "".join(f"{comment}\n" for comment in comments if comment not in after)

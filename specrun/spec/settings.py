"""Reading `tags`, `requires`, `when`, `unless` and `mode`."""

import re
from collections import Counter
from collections.abc import Mapping

from specrun.backends.base import ARCHITECTURES, DEVICES, FEATURES
from specrun.backends.descriptor import OptionType
from specrun.backends.descriptors import BUILTINS, descriptor_of, plugin_names
from specrun.backends.requirements import Requirement, capability_matches
from specrun.numerics.modes import PRECISIONS, Mode
from specrun.ops import PUBLIC_OPS
from specrun.program.insertion import FUSION, PLACES, Insertion
from specrun.spec.cursor import Cursor

_UNITS = {"": 1, "b": 1} | {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}


def read_requirement(entries: Mapping[str, Cursor]) -> Requirement | None:
    def each(key: str) -> list[Cursor]:
        if key not in entries:
            return []
        return entries[key].one_or_many() or ([] if key == "features" else entries[key].fail(f"{key} is empty"))

    capability, memory, condition = map(entries.get, ("compute_capability", "memory", "if"))
    requirement = Requirement(
        tuple(map(_device, each("device"))),
        _capability(capability) if capability else None,
        tuple(_backend_name(backend) for backend in each("backend")),
        tuple(ARCHITECTURES[arch.choice(ARCHITECTURES, "architecture")] for arch in each("arch")),
        tuple(feature.choice(FEATURES, "feature") for feature in each("features")),
        _memory(memory) if memory else None,
        (str(condition.node), condition.boolean()) if condition else None,
    )
    return requirement if entries else None


def read_tags(cursor: Cursor) -> tuple[str, ...]:
    tags = [tag for tag in cursor.one_or_many() if not tag.is_empty]
    for tag in tags:
        if "," in tag.text():
            tag.fail(f"write several tags as a list: [{tag.text()}]")
    return tuple(tag.text() for tag in tags)


def read_gate(cursor: Cursor) -> Requirement | None:
    return read_requirement(dict(cursor.checked("requirement").entries()))


def is_ruled_out(needed: Requirement | None, excluded: Requirement | None) -> bool:
    """Whether this `requires` or `when`, and this `unless`, leave out the case on every backend."""
    if needed is not None and needed.condition is not None and not needed.condition[1]:
        return True
    condition = excluded and excluded.condition
    return bool(condition and condition[1] and excluded == Requirement(condition=condition))


def _capability(cursor: Cursor) -> str:
    text = cursor.text().replace("≥", ">=").replace("≤", "<=").strip()
    if re.fullmatch(r"[\d.]*", text):
        cursor.fail(
            f'a bare capability could mean two things; write ">={text or 8.0}" or "=={text or 8.0}", with the quotes'
        )
    cursor.attempt(capability_matches, text, "0")
    return text


def _device(cursor: Cursor) -> str:
    if cursor.word().lower() == "gpu":
        cursor.fail("name the kind of GPU: cuda, rocm, or [cuda, rocm]")
    return cursor.choice(DEVICES, "device")


def _backend_name(cursor: Cursor) -> str:
    """Any name may be a plugin's, but a slip of the pen in a built-in's would skip its cases for ever."""
    name = cursor.word()
    family = name.partition(":")[0]
    if family not in BUILTINS:
        for builtin in BUILTINS:
            if _is_slip(family.lower().removeprefix("py"), builtin) and family not in plugin_names():
                cursor.fail(f"unknown backend {name!r}; did you mean {builtin!r}?")
    return name


def _is_slip(word: str, meant: str) -> bool:
    """The same letters in any order, or but for one that is left out or doubled."""
    return set(word) <= set(meant) and len(meant) - 1 <= (Counter(word) & Counter(meant)).total() >= len(word) - 1


def _memory(cursor: Cursor) -> int:
    match = re.fullmatch(r"(\d{1,18}(?:\.\d*)?)\s*([a-z]*)", cursor.text().strip().lower().replace("_", ""))
    if not match or match[2] not in _UNITS or (not match[2] and float(match[1]) < 2**20):
        cursor.fail("expected an amount with its unit, such as 8 GiB or 500 MB")
    return int(float(match[1]) * _UNITS[match[2]])


def read_mode(entries: Mapping[str, Cursor]) -> tuple[Mode, bool, Insertion | None]:
    """The mode, whether the spec itself sets `deterministic`, and the insertion."""
    precision, deterministic, options, insert = map(entries.get, ("precision", "deterministic", "options", "insert"))
    mode = Mode(
        precision.choice(PRECISIONS, "precision") if precision else "ieee",
        deterministic.boolean() if deterministic else False,
        tuple(_options(options)) if options else (),
    )
    insertion = _insertion(insert.checked("insert")) if insert and not insert.is_empty else None
    return mode, deterministic is not None, insertion


def _options(cursor: Cursor) -> list[tuple[str, str, bool | int | str]]:
    options = []
    for key, switches in cursor.entries():
        backend = _backend_name(cursor.at(key))
        if backend.partition(":")[0] in BUILTINS and not (backend in BUILTINS and BUILTINS[backend].options):
            owners = ", ".join(name for name, builtin in BUILTINS.items() if builtin.options)
            cursor.at(key).fail(f"{backend} has no options of its own; those that have are {owners}")
        descriptor = descriptor_of(backend)
        # A plugin that declares no options, or is not installed here, is given whatever the spec sets.
        declared = descriptor.options if descriptor else {}
        for switch, setting in switches.entries():
            if declared:
                kind = declared[cursor.at(switch).choice(declared, f"option of {backend}")]
            else:
                kind = _kind_of(setting.scope.loose_value(setting.node))
            options.append((backend, str(switch), _option_value(setting, kind, str(switch))))
    return options


def _kind_of(value: object) -> OptionType:
    if isinstance(value, bool):
        return bool
    return int if isinstance(value, int) else str


def _option_value(setting: Cursor, kind: OptionType, switch: str) -> bool | int | str:
    if isinstance(kind, tuple):
        return setting.choice(kind, f"value of {switch}")
    if kind is bool:
        return setting.boolean()
    return setting.integer() if kind is int else setting.text()


def _insertion(cursor: Cursor) -> Insertion:
    ops = cursor.get("ops")
    return Insertion(
        cursor["exponent_bits"].integer(1),
        cursor["mantissa_bits"].integer(0),
        cursor["at"].choice(PLACES, "place"),
        tuple(op.choice([*PUBLIC_OPS, FUSION], "op") for op in ops.one_or_many()) if ops else None,
    )

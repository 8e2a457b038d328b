"""The conditions of `requires`, `when` and `unless`, all of which describe the chosen backend."""

from functools import cache
from typing import NamedTuple

from specrun.backends.base import BackendInfo
from specrun.errors import InvalidValueError


class Requirement(NamedTuple):
    device: tuple[str, ...] = ()
    compute_capability: str | None = None
    backend: tuple[str, ...] = ()
    arch: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    memory: int | None = None
    condition: tuple[str, bool] | None = None
    """The text of `if`, and its value in this case."""

    def unmet(self, info: BackendInfo) -> str | None:
        """The first condition that does not hold, as a reason to skip."""
        if self.condition and not self.condition[1]:
            return f"needs {self.condition[0]}"
        if self.backend and not any(map(info.is_named, self.backend)):
            return f"needs the backend {' or '.join(self.backend)}"
        if self.device and info.device not in self.device:
            return f"needs the device {' or '.join(self.device)}, not {info.device}"
        if self.compute_capability:
            if info.compute_capability is None:
                return f"needs compute capability {self.compute_capability}; the backend is no NVIDIA GPU"
            own = "{}.{}".format(*info.compute_capability)
            if not capability_matches(self.compute_capability, own):
                return f"needs compute capability {self.compute_capability}, not {own}"
        if self.arch and info.arch not in self.arch:
            return f"needs the architecture {' or '.join(self.arch)}, not {info.arch}"
        if missing := [feature for feature in self.features if feature not in info.features]:
            return f"needs the feature {missing[0]}"
        if self.memory and self.memory > device_memory(info):
            return f"needs {self.memory / 2**30:.3g} GiB of memory, not {device_memory(info) / 2**30:.3g}"
        return None

    def __str__(self) -> str:
        parts = {key: value for key, value in self._asdict().items() if value and key != "condition"}
        shown = [f"{key} {' or '.join(value) if isinstance(value, tuple) else value}" for key, value in parts.items()]
        return " and ".join([*shown, *(self.condition or ())[:1]])


def gate(needed: Requirement | None, excluded: Requirement | None, info: BackendInfo) -> str | None:
    """Why something with this `requires` or `when`, and this `unless`, does not apply to the backend."""
    if needed is not None and (reason := needed.unmet(info)):
        return reason
    return f"not for {excluded}" if excluded is not None and excluded.unmet(info) is None else None


@cache
def capability_matches(specifiers: str, capability: str) -> bool:
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        return SpecifierSet(specifiers).contains(capability)
    except InvalidSpecifier:
        raise InvalidValueError(f'cannot read {specifiers!r} as a range such as ">=8.0" or ">=8.0,<9"') from None


def device_memory(info: BackendInfo) -> int:
    return host_memory() if info.memory is None else info.memory


@cache
def host_memory() -> int:
    import psutil

    return psutil.virtual_memory().total

"""The arrays that users hand to specrun's Python functions, read through the backends' descriptors."""

import sys
from pkgutil import resolve_name

import numpy as np

from specrun.backends.descriptor import Arrays
from specrun.backends.descriptors import all_descriptors
from specrun.numerics.formats import Array
from specrun.numerics.modes import Traits


def _arrays_like(value: object) -> Arrays | None:
    if isinstance(value, np.ndarray | np.generic):
        return None
    for descriptor in all_descriptors():
        if (arrays := descriptor.arrays) is not None:
            is_imported = sys.modules.get(arrays.array_type.partition(":")[0]) is not None
            if is_imported and isinstance(value, resolve_name(arrays.array_type)):
                return arrays
    return None


def host_array(value: object) -> Array:
    """The same bits as a NumPy array, from any framework's array on any device."""
    arrays = _arrays_like(value)
    return np.asarray(value if arrays is None else resolve_name(arrays.to_host)(value))


def traits_of(value: object) -> Traits:
    """What the framework and the device that hold this array do by design."""
    arrays = _arrays_like(value)
    if arrays is None or arrays.traits is None:
        return Traits()
    traits: Traits = resolve_name(arrays.traits)(value)
    return traits

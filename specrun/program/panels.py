"""How many witnesses a program gets."""

from specrun.numerics.witnesses import Panel
from specrun.program.footprint import peak_elements
from specrun.program.graph import Program

_FEW_ELEMENTS = 1 << 12
"""Up to here, more witnesses take hardly longer."""
_MOST_HELD = 1 << 26
"""The elements that a thorough panel may hold at once, unless that leaves it under a third of its size."""
ROUGH = Panel(1, 4, is_rough=True)


def panels_for(program: Program, among: int = 1) -> tuple[Panel, Panel]:
    """A small panel that passes what is clearly right, and a thorough one for the rest."""
    peak = max(peak_elements(program), 1)
    quarters = min(max(_MOST_HELD // peak // 4, 6), 16)
    small = Panel(2, 12 if peak <= _FEW_ELEMENTS else 6, among=among)
    return small, Panel(quarters, 3 * quarters, thorough=True, among=among)

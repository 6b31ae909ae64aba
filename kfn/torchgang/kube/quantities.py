"""Kubernetes quantities, such as 500m or 2Gi, and the names under which GPUs are counted."""

import re
from fractions import Fraction

GPUS_BY_VENDOR = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu"}
GPU_RESOURCES = tuple(GPUS_BY_VENDOR.values())

_UNITS = {"": Fraction(1), "m": Fraction(1, 10**3), "u": Fraction(1, 10**6), "n": Fraction(1, 10**9)} | {
    name: Fraction(base) ** power
    for power, letter in enumerate("KMGTPE", 1)
    for name, base in ((letter.replace("K", "k"), 1000), (f"{letter}i", 1024))
}
HOW_TO_WRITE = "Write it as Kubernetes does: 4, 500m, 512Mi or 32Gi."
_QUANTITY = re.compile(r"\+?(\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:([eE][-+]?\d{1,2})|([a-zA-Z]*))", re.ASCII)


def quantity(value: object) -> Fraction | None:
    """None if it is no quantity."""
    found = _QUANTITY.fullmatch(str(value))
    unit = _UNITS.get(found[3] or "") if found else None
    return Fraction(found[1] + (found[2] or "")) * unit if found and unit else None


def figure(resource: str, amount: Fraction | int) -> str:
    """The bare amount: 8, 0.5 or 16 GiB."""
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        unit = next((unit for unit in ("Ti", "Gi") if amount >= _UNITS[unit]), "Mi")
        return f"{float(amount / _UNITS[unit]):.4g} {unit}B"
    return f"{float(amount):g}"


def spell(resource: str, amount: Fraction | int) -> str:
    """The amount with its resource: 8 GPUs, or 16 GiB of memory."""
    noun = "GPU" if resource in GPU_RESOURCES else "CPU" if resource == "cpu" else None
    return f"{figure(resource, amount)} {noun + 's' * (amount != 1) if noun else f'of {resource}'}"

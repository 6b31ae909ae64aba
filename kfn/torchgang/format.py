"""Numbers and other programs' messages, as parts of a sentence."""

import math
from collections.abc import Iterable


def duration(seconds: float) -> str:
    whole = max(round(seconds), 0)
    if whole < 120:
        return f"{whole} s"
    if whole < 7200:
        return f"{whole // 60} min"
    return f"{whole // 3600} h {whole % 3600 // 60} min" if whole < 172_800 else f"{whole // 86_400} days"


def figure(value: float) -> str:
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def finite(value: float) -> float | None:
    """For JSON, which has no NaN."""
    return value if math.isfinite(value) else None


def file_size(size: float) -> str:
    unit = next((power for power in range(4, 0, -1) if size >= 1024**power), 0)
    return f"{size / 1024**unit:.1f} {' KMGT'[unit]}iB" if unit else f"{size:.0f} B"


def one_line(message: str, longest: int = 400) -> str:
    line = " ".join("".join(char for char in message if char.isprintable() or char.isspace()).split()).rstrip(".")
    return line if len(line) <= longest else f"{line[:longest]}..."


def name_pods(labels: Iterable[str], count: int = 0) -> str:
    """`count` is for labels that are only the first of more."""
    names = list(labels)
    count = max(count, len(names))
    more = count - len(names[:8])
    return f"pod{'s' * (count != 1)} {', '.join(names[:8])}{f' and {more} more' * (more > 0)}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def nothing_trained(changed: Iterable[str], experiment: str) -> str:
    return (
        f"nothing was trained: this experiment had finished with another value of {one_line(', '.join(changed))}. To "
        f"train another, add --set experiment=NAME. To train this one on, add --continue --set experiment={experiment}."
    )

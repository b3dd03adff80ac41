"""Which pieces of a long document an encoder reads."""

import numpy as np

from nbhelpers.errors import InputError, refuse_unknown

KEEPS = ("all", "first", "last", "first-last")


def windows(
    length: int, *, keep: str = "all", size: int = 510, overlap: int = 0, limit: int = 10
) -> list[np.ndarray]:
    """Choose the pieces of a long document that an encoder reads.

    Args:
        length: The document's length in pieces.
        keep: "all", or one window: the "first" pieces, the "last", or Miller's "first-last".
        size: Pieces in a window.
        overlap: Pieces that neighbouring windows share.
        limit: The most windows; 0 is no limit.

    Returns:
        The positions in each window.

    Example:
        >>> [len(window) for window in nb.windows(1200)]
    """
    refuse_unknown("strategy", [keep], KEEPS)
    if not 0 <= overlap < size:
        raise InputError(f"Setting overlap must be from 0 to {size - 1} with a window of {size}.")
    positions = np.arange(length)
    if length <= size or keep == "first":
        return [positions[:size]]
    if keep == "last":
        return [positions[-size:]]
    if keep == "first-last":
        head = size * 128 // 510  # Miller's 128 + 382, in proportion for other sizes
        return [np.concatenate([positions[:head], positions[head - size :]])]
    starts = range(0, length - overlap, size - overlap)
    return [positions[start : start + size] for start in starts[: limit or None]]

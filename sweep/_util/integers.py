"""Integer arithmetic that Python has no operator for."""


def ceil_div[Number](dividend: Number, divisor: int) -> Number:
    """Divides and rounds up. The dividend may be an array."""
    return -(-dividend // divisor)  # type: ignore[operator]

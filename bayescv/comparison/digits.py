"""Numbers in sentences."""


def significant(value: float, digits: int) -> str:
    """Round to so many digits, with an exponent only when the number is huge or tiny."""
    return f"{float(f'{value:.{digits}g}'):,.9g}"

"""Users' text in a figure."""


def literal(text: object) -> str:
    r"""Text that Matplotlib will show as it is, and not read as mathematics.

    >>> print(literal("cost in $ per $100"))
    cost in \$ per \$100
    """
    return str(text).replace("$", r"\$")

"""Get p-values and intervals that stay valid after the data chose the model."""

COMMANDS: tuple[str, ...] = ()

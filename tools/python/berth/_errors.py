"""The one exception that Berth raises."""

COMPILE_AGAIN = "after the step was compiled; compile it again"


class BerthError(Exception):
    """A model, an option or an input that Berth cannot take, or a step that failed."""

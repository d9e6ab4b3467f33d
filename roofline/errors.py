"""The one error that this package raises for a person to read."""


class RooflineError(ValueError):
    """Something could not be measured. The message names the cause and the fix."""

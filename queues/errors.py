"""The one error that the core raises."""


class Refused(ValueError):
    """An event that cannot be carried out. Its text is a line for a person, and nothing changed."""

"""Tokens. Times are Unix seconds."""

from sqlalchemy import JSON, BigInteger, Double
from sqlmodel import Field, SQLModel


class TokenRow(SQLModel, table=True):
    __tablename__ = "tokens"

    id: str = Field(primary_key=True)
    digest: str
    """SHA-256 of the secret. It is 256 random bits, so a slow hash would add nothing."""
    name: str
    user: str
    """For a portal's token, the administrator who made it."""
    uid: int = Field(sa_type=BigInteger)
    """Kept so that a new person who is given an old name inherits no token."""
    portal_for: list[str] | None = Field(sa_type=JSON)
    """The groups whose members a portal may act for."""
    created_at: float = Field(sa_type=Double)
    used_at: float = Field(sa_type=Double)
    ends_at: float = Field(sa_type=Double)

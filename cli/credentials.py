"""What `ridge login` saves. Every command reads it, so this imports next to nothing."""

import json
import os
from pathlib import Path

from manager.errors import RidgeError


def saved_url() -> str | None:
    """The manager of the latest login."""
    return next(reversed(_load()), None)


def saved_token(url: str) -> str | None:
    return _load().get(url.rstrip("/"))


def save_token(url: str, token: str | None) -> None:
    """Make `url` the latest login or, with None, forget it."""
    tokens = _load()
    tokens.pop(url.rstrip("/"), None)
    if token:
        tokens[url.rstrip("/")] = token
    path = _path()
    draft = path.with_suffix(f".{os.getpid()}")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.touch(mode=0o600)
        draft.write_text(json.dumps(tokens, indent=2))
        draft.replace(path)
    except OSError as error:
        raise RidgeError(f"cannot write {path}: {error.strerror}. Use RIDGE_TOKEN.") from None


def _path() -> Path:
    config = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    return Path(config, "ridgeline", "tokens.json").expanduser()


def _load() -> dict[str, str]:
    path = _path()
    try:
        return {url: str(token) for url, token in json.loads(path.read_bytes()).items()}
    except OSError:
        return {}
    except (ValueError, AttributeError):
        raise RidgeError(f"{path} is damaged. Delete it, and run `ridge login` again.") from None

import gc
import json
import sys

import pytest

from cli.main import main


@pytest.fixture
def ridge(monkeypatch, capsys, tmp_path):
    """The command line, in this process and a scratch folder. `--json` output comes parsed."""
    monkeypatch.chdir(tmp_path)

    def run(*words, fails=False):
        monkeypatch.setattr(sys, "argv", ["ridge", *map(str, words)])
        code = main()
        out, err = capsys.readouterr()
        assert bool(code) == fails, err
        if fails:
            assert err.startswith("error: ") and err.count("\n") == 1
            return err
        return json.loads(out) if "--json" in words else out

    yield run
    gc.unfreeze()
    gc.enable()


@pytest.fixture
def swf(tmp_path):
    """Writes jobs, each (submit, run, request, size) and perhaps a user, as a trace."""

    def write(name, size, *jobs):
        lines = [f"; MaxProcs: {size}"] if size else []
        for number, (submit, run, request, procs, *user) in enumerate(jobs, 1):
            known = f"{number} {submit} -1 {run} {procs} -1 -1 {procs} {request} -1 1"
            lines.append(f"{known} {user[0] if user else 1}" + " -1" * 6)
        (tmp_path / name).write_text("\n".join(lines))
        return name

    return write

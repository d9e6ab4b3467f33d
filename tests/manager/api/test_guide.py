"""docs/api.md, run as it is written."""

import re
import shutil
import subprocess

from tests.harness import PATIENCE_S, ROOT, LiveManager, need
from tests.people import free_port


def test_the_guide_leads_from_a_token_to_a_finished_job(tmp_path):
    need(shutil.which("curl") and shutil.which("jq"), "curl and jq: install both")
    steps = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "api.md").read_text(), re.DOTALL)
    address = f"127.0.0.1:{free_port()}"
    with LiveManager(tmp_path, f'[server]\nlisten = "{address}"\n') as manager:
        access = {"RIDGE_URL": f"http://{address}", "RIDGE_TOKEN": manager.post("/tokens")["token"]}
        shown = subprocess.check_output(
            ["sh", "-ec", "".join(steps)],
            cwd=manager.work,
            env=manager.env | access | {"no_proxy": "127.0.0.1"},
            text=True,
            timeout=PATIENCE_S,
        )
    assert shown.startswith("completed 0\nhello\n")
    assert re.search(r'^data: .*"state":"completed"', shown, re.MULTILINE)

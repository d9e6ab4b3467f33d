import subprocess
import sys

import pytest

from manager.runner import wire
from tests.harness import ROOT


def test_frames_survive_being_cut_anywhere():
    data, decoder = (
        wire.frame(wire.ERROR, 7, b"oops") + wire.frame(wire.INPUT, 8, b""),
        wire.Decoder(),
    )
    frames = [frame for byte in data for frame in decoder.feed(bytes([byte]))]
    assert frames == [(wire.ERROR, 7, b"oops"), (wire.INPUT, 8, b"")]


def test_text_in_place_of_a_frame_is_shown():
    with pytest.raises(ValueError, match="python3: not found"):
        list(wire.Decoder().feed(b"sh: python3: not found\n"))


def test_runner_needs_only_the_standard_library():
    source = "import manager.runner.session, manager.runner.__main__"
    subprocess.run([sys.executable, "-S", "-c", source], cwd=ROOT, check=True)

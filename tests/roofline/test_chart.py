from xml.etree import ElementTree

from roofline import draw, rate
from tests.roofline.samples import MACHINE, loop, profile

ODD_NAME = r"<script>$\frac{$"
BOTH_KINDS = rate(
    profile(loop(2, asked=16, weight=0.6, name=ODD_NAME), loop(asked=1, integer=1, weight=0.4)),
    MACHINE,
)


def test_the_chart_names_its_roofs_and_gives_integer_loops_their_own_panel():
    svg = draw(BOTH_KINDS).decode()
    ElementTree.fromstring(svg)
    for label in ("vector FMA FP64 80", "DRAM 20 GB/s", "integer 10", "Gop/s per core"):
        assert label in svg


def test_the_page_holds_the_advice_and_keeps_names_as_text():
    page = draw(BOTH_KINDS, "html", title=ODD_NAME).decode()
    assert "Vectorise" in page
    assert "<script>" not in page


def test_a_profile_with_no_loops_and_no_ceilings_can_be_drawn():
    assert draw(profile(), "png").startswith(b"\x89PNG")

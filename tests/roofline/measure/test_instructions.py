import pytest
from iced_x86 import Decoder

from roofline.measure.instructions import data_bytes, effect


@pytest.mark.parametrize(
    ("code", "text", "flops", "moved"),
    [
        ("f20f5807", "addsd xmm0,qword ptr [rdi]", 1, 8),
        ("0f59c1", "mulps xmm0,xmm1", 4, 0),
        ("c4e2f5b807", "vfmadd231pd ymm0,ymm1,[rdi]", 8, 32),
        ("c4e275b6c2", "vfmaddsub231ps ymm0,ymm1,ymm2", 16, 0),
        ("c4e2f1bdc2", "vfnmadd231sd xmm0,xmm1,xmm2", 2, 0),
        ("dec9", "fmulp", 1, 0),
        ("660f57c0", "xorpd xmm0,xmm0", 0, 0),
        ("f20f5fc1", "maxsd xmm0,xmm1", 0, 0),
        ("830701", "add dword ptr [rdi],1", 0, 8),
        ("488d0437", "lea rax,[rdi+rsi]", 0, 0),
        ("488b45f8", "mov rax,[rbp-8]", 0, 0),
        ("50", "push rax", 0, 0),
        ("c4e2ed92040f", "vgatherdpd ymm0,[rdi+xmm1],ymm2", 0, 32),
    ],
)
def test_an_instruction_has_its_flops_and_bytes(code, text, flops, moved):
    instruction = Decoder(64, bytes.fromhex(code)).decode()
    assert (str(instruction), effect(instruction).flops, data_bytes(instruction)) == (
        text, flops, moved,
    )  # fmt: skip

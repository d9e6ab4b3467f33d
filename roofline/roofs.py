"""Where a loop stands under each ceiling, as a fraction of that ceiling."""

from roofline.model import Ceilings, Loop


def precision(loop: Loop) -> str:
    """The one that most of the loop's FLOPs have."""
    double = loop.flops - loop.mix.single - loop.mix.half
    flops = {"dp": double, "sp": loop.mix.single, "hp": loop.mix.half}
    return max(flops, key=flops.__getitem__)


def peak_name(ceilings: Ceilings, precision: str) -> str | None:
    """The highest ceiling of that precision."""
    names = [name for name in ceilings.compute if name.endswith(f"_{precision}")]
    return max(names, key=ceilings.compute.__getitem__, default=None)


def usefulness(loop: Loop, ceilings: Ceilings) -> dict[str, float]:
    """The work that the program wanted, against the best that any code could do."""
    wanted = {level: min(loop.bytes, moved) for level, moved in loop.traffic.items()}
    return _fractions(loop, ceilings, peak_name(ceilings, precision(loop)), wanted)


def pressure(loop: Loop, ceilings: Ceilings) -> dict[str, float]:
    """The work that the hardware did, against the best that such instructions could do."""
    kind = "scalar" if is_scalar(loop) else "vector_fma" if is_fused(loop) else "vector"
    name = f"{kind}_{precision(loop)}"
    own = name if name in ceilings.compute else peak_name(ceilings, precision(loop))
    return _fractions(loop, ceilings, own, loop.traffic)


def is_scalar(loop: Loop) -> bool:
    return loop.mix.vector * 2 < loop.flops


def is_fused(loop: Loop) -> bool:
    return loop.mix.fused * 4 >= loop.flops


def _fractions(
    loop: Loop, ceilings: Ceilings, compute: str | None, traffic: dict[str, int]
) -> dict[str, float]:
    amounts = {"L1": loop.bytes, **traffic}
    if loop.is_integer:
        amounts["integer"] = loop.mix.integer
    elif compute:
        amounts[compute] = loop.flops
    roofs = ceilings.compute | ceilings.memory
    return {name: loop.rate(n) / roofs[name] for name, n in amounts.items() if roofs.get(name)}

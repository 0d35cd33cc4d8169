"""Decoders. Each says which extra passes a step needs, and how their logits combine."""

METHODS = {
    "greedy": f"{__name__}.greedy:Greedy",
    "avcd": f"{__name__}.avcd:Avcd",
    "vcd": f"{__name__}.vcd:Vcd",
    "vcd-star": f"{__name__}.vcd:VcdStar",
    "mad": f"{__name__}.mad:Mad",
}

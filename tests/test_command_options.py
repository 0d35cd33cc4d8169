"""What the commands make of the options that they share."""

import pytest
from support.reports import DEMO_CLIP
from support.running import command_here

from avconflict.harness.data.datasets import DEMO_FILE


@pytest.mark.parametrize(
    "arguments", [["train", "lora", f"--data={DEMO_FILE}", "--out=run"], ["ask", "mini", DEMO_CLIP, "Dog?"]]
)
def test_advice_names_options_as_the_command_has_them(arguments, tmp_path):
    finished = command_here(tmp_path, *arguments, "--fps=1")
    assert finished.status == 2 and "--fps cannot be applied to mini models, which take --frames" in finished.output

"""Asks a model that only returns text, with this process as the driver."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from support.suite import DEMO_VIDEOS

from avconflict.harness.base.options import Options
from avconflict.harness.compute.fill import Failure
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.external import Serving
from avconflict.harness.model.jobs import Work
from avconflict.harness.model.kinds import Setup
from avconflict.harness.model.runner import Ask, Runner
from avconflict.harness.model.specs import parse_model

CLIPS = sorted(DEMO_VIDEOS.iterdir())
MEDIA = Path(__file__).parents[1] / "data" / "media"


@dataclass
class Asked:
    replies: list
    provenance: dict
    work: Work

    @property
    def texts(self):
        return [f"FAILED {reply.cause}" if isinstance(reply, Failure) else reply.text for reply in self.replies]


def ask(folder, spec, *questions, clips=CLIPS, tokens=8, inputs=None, **serving):
    """Each question is about a clip of its own."""
    model, setup = parse_model(spec, folder, Serving(**serving)), Setup(inputs=inputs or Inputs())
    asks = [
        Ask(model, setup, ClipFiles.of(clip), Prompt(text, tokens))
        for clip, text in zip(clips, questions, strict=False)
    ]
    with closing(Runner(Options(cache=folder / "cache", devices="cpu", mute=setup.inputs.mute))) as runner, runner:
        runner.prepare(asks)
        return Asked(runner.answer(asks), runner.provenance(model, setup), runner.work)

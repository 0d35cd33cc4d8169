"""Asks a model that only returns text, with this process as the driver."""

from dataclasses import dataclass
from pathlib import Path

from support.suite import DEMO_VIDEOS

from avconflict.harness.compute.store import open_store
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.decoders import Decoder
from avconflict.harness.model.external import Serving
from avconflict.harness.model.jobs import Answer, Work
from avconflict.harness.model.runner import Answerer, Ask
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
        return [reply.text if isinstance(reply, Answer) else f"FAILED {reply.cause}" for reply in self.replies]


def ask(folder, spec, *questions, clips=CLIPS, tokens=8, inputs=None, **serving):
    """Each question is about a clip of its own."""
    checkpoint = parse_model(spec, folder, Serving(**serving)).checkpoint()
    asks = [
        Ask(checkpoint, Decoder(), clip, Prompt(text, tokens)) for clip, text in zip(clips, questions, strict=False)
    ]
    with open_store(folder / "cache") as store:
        answerer = Answerer(store, inputs or Inputs(), "cpu", None)
        return Asked(answerer.answer(asks), answerer.provenance(checkpoint, Decoder()), answerer.work)

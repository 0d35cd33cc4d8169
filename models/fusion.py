"""From tower features to one stretch of media tokens: the trainable part between the towers and the language model."""

from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool1d

from avconflict.harness.model.variants import Fusion

from .tokens import Modality

Stretch = tuple[Modality, Tensor]


def concatenate(streams: dict[Modality, Tensor]) -> list[Stretch]:
    """ACTC: all video tokens, then all audio tokens. Each stream is [time, tokens, width]."""
    return [(modality, stream.flatten(0, 1)) for modality, stream in streams.items()]


def pool(tokens: Tensor, count: int) -> Tensor:
    """The means of `count` even stretches of [tokens, width]."""
    # MPS has this pooling only for sizes that divide.
    source = tokens.cpu() if tokens.is_mps else tokens
    return adaptive_avg_pool1d(source.T, count).T.to(tokens.device)


def interleave(streams: dict[Modality, Tensor], time_embedding: Tensor, totals: dict[Modality, int]) -> list[Stretch]:
    """TATI: per time step, video tokens then audio tokens, with that step's embedding added to both.

    The streams cover the same seconds. Each is pooled to its total of tokens, spread evenly over the steps.
    """
    steps = len(time_embedding)
    stretches = []
    for step, embedding in enumerate(time_embedding):
        for modality, stream in streams.items():
            first = step * len(stream) // steps
            last = max(first + 1, (step + 1) * len(stream) // steps)
            count = max(1, (step + 1) * totals[modality] // steps - step * totals[modality] // steps)
            stretches.append((modality, pool(stream[first:last].flatten(0, 1), count) + embedding))
    return stretches


class Connector(nn.Module):
    """The two projectors and, for TATI, the time embedding. A projector gives [time, tokens, width]."""

    def __init__(self, video: nn.Module, audio: nn.Module | None, fusion: Fusion, width: int) -> None:
        super().__init__()
        self.video, self.audio, self.fusion = video, audio, fusion
        like = next(video.parameters())
        self.time_embedding = nn.Parameter(like.new_zeros(fusion.steps, width)) if fusion.timed else None

    def project(self, modality: Modality, features: Tensor) -> Tensor:
        projector = self.video if modality == Modality.VIDEO else self.audio
        assert projector is not None
        like = next(projector.parameters())
        tokens: Tensor = projector(features.to(like.device, like.dtype))
        return tokens

    def forward(self, features: dict[Modality, Tensor], actc_totals: dict[Modality, int]) -> list[Stretch]:
        streams = {modality: self.project(modality, values) for modality, values in features.items()}
        if self.time_embedding is None:
            return concatenate(streams)
        # A withheld sense leaves its places holding the time alone. They count as text.
        nothing = self.time_embedding.new_zeros(1, 1, self.time_embedding.shape[1])
        places = {modality: streams.get(modality, nothing) for modality in actc_totals}
        totals = actc_totals if self.fusion.form == "full" else dict.fromkeys(places, self.fusion.steps)
        stretches = interleave(places, self.time_embedding, totals)
        return [(modality if modality in streams else Modality.TEXT, tokens) for modality, tokens in stretches]

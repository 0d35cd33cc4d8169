"""Forward passes for generation. Equal ones run once, whichever question or decoder asks for them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from ..attention import Attending, ClipAttention
from ..family import Family
from ..packing import TOKENS_PER_BATCH, batched
from ..segments import PREFIX
from ..tokens import Modality, Tokens, join
from ..transfer import to_device
from .abreast import Abreast, Lanes, lanes_for

HASHED_IDS = 64


@dataclass(frozen=True)
class Pass:
    """The next token's logits after a prefix and some text."""

    prefix: Tokens
    ids: tuple[int, ...]

    def __hash__(self) -> int:
        """It is looked up many times a step, and a long answer has thousands of ids."""
        return hash((self.prefix, len(self.ids), self.ids[:HASHED_IDS], self.ids[-HASHED_IDS:]))

    def followed_by(self, token: int) -> "Pass":
        return Pass(self.prefix, (*self.ids, token))

    def span(self, modality: Modality) -> Tensor:
        """Over all positions. Text is the question, on either side of the media, and not the system prompt."""
        is_text = modality == Modality.TEXT
        in_prefix = (self.prefix.modality == modality) & (not is_text)
        in_prefix[self.prefix.before.start : self.prefix.before.stop] = is_text
        return torch.cat([in_prefix, torch.full((len(self.ids),), is_text)])


@dataclass(frozen=True)
class MaskedPass:
    """A pass run again, silencing the tokens of some modalities that the last position attends to most."""

    clean: Pass
    modalities: frozenset[Modality]
    threshold: float

    @property
    def maskable(self) -> Tensor:
        return torch.stack([self.clean.span(modality) for modality in self.modalities]).any(0)


class _Masking(ClipAttention):
    """Zeroes a head's output at each maskable position that the last position attends to above the threshold."""

    maskable: Tensor
    threshold: float

    def _on_watched(self, output: Tensor, attention: Tensor) -> Tensor:
        self.maskable = to_device(self.maskable, attention.device)
        silenced = (attention[:, 0] > self.threshold) & self.maskable
        return output.masked_fill(silenced[None, :, -self.width :, None], 0)


@dataclass
class _Row:
    """A share of a packed row, and where in it the logits are read."""

    tokens: Tokens
    attention: Attending
    reads: dict[Pass | MaskedPass, int]


def _joined(rows: Sequence[_Row]) -> tuple[Tokens, dict[Pass | MaskedPass, int]]:
    offsets = accumulate((len(row.tokens) for row in rows), initial=0)
    reads = {
        one: offset + index for row, offset in zip(rows, offsets, strict=False) for one, index in row.reads.items()
    }
    return join([row.tokens for row in rows]), reads


class Passes:
    def __init__(self, family: Family, *, watch: bool) -> None:
        """With `watch`, `attention` can say where a pass's last position looked."""
        self._family = family
        self._all_but_last = len(family.layers) - 1
        self._watched_layers = self._all_but_last if watch else 0
        self._attentions: dict[Tokens, ClipAttention] = {}
        self._lanes: dict[ClipAttention, Lanes] = {}
        self._segments: dict[Pass, int] = {}

    def run(self, wanted: Iterable[Pass | MaskedPass]) -> dict[Pass | MaskedPass, Tensor]:
        """A pass continues from an earlier one that it extends. A masked one must follow its clean one."""
        logits: dict[Pass | MaskedPass, Tensor] = {}
        limit = TOKENS_PER_BATCH[self._family.device.type]
        for rows in batched(self._rows(list(dict.fromkeys(wanted))), lambda row: len(row.tokens), limit):
            tokens, reads = _joined(rows)
            states = self._family.hidden_states(tokens, [row.attention for row in rows], list(reads.values()))
            logits |= zip(reads, self._family.logits(states), strict=True)
        return logits

    def attention(self, clean: Pass) -> Tensor:
        """[heads, positions], summed over all layers but the last. Valid until its prefix is run again."""
        return self._attentions[clean.prefix].watched(self._segments[clean]).cpu()

    def _rows(self, wanted: Sequence[Pass | MaskedPass]) -> Iterator[_Row]:
        by_prefix = defaultdict(list)
        for one in wanted:
            if isinstance(one, Pass):
                by_prefix[one.prefix].append(one)
        begun = {
            self._attentions[p]: self._continue(p, by_prefix.pop(p)) for p in [*by_prefix] if p in self._attentions
        }
        yield from self._abreast(begun)
        yield from (self._continue(prefix, passes) for prefix, passes in by_prefix.items())
        yield from (self._mask(one) for one in wanted if isinstance(one, MaskedPass))

    def _abreast(self, rows: Mapping[ClipAttention, _Row]) -> Iterator[_Row]:
        for lanes in lanes_for(clip for clip in rows if clip not in self._lanes):
            self._lanes |= dict.fromkeys(lanes.clips, lanes)
        for lanes in dict.fromkeys(self._lanes[clip] for clip in rows):
            clips = [clip for clip in lanes.clips if clip in rows]
            tokens, reads = _joined([rows[clip] for clip in clips])
            yield _Row(tokens, Abreast(lanes, clips), reads)

    def _continue(self, prefix: Tokens, passes: Sequence[Pass]) -> _Row:
        is_new = prefix not in self._attentions
        first_segment = PREFIX + 1 if is_new else self._attentions[prefix].segments.newest.stop
        starts = []
        for segment, one in enumerate(passes, first_segment):
            starts.append(self._known_part(one))
            self._segments[one] = segment
        for one, (_, known) in zip(passes, starts, strict=True):
            # Each holds all its ids, so to keep every step's would take memory quadratic in an answer's length.
            if self._segments.get(passed := Pass(prefix, one.ids[:known]), first_segment) < first_segment:
                del self._segments[passed]
        parents = [parent for parent, _ in starts]
        lengths = [len(one.ids) - known for one, (_, known) in zip(passes, starts, strict=True)]
        if is_new:
            blocks = self._family.blocks(prefix)
            self._attentions[prefix] = ClipAttention(len(prefix), lengths, cache=True, blocks=blocks, parents=parents)
            self._attentions[prefix].watched_layers = self._watched_layers
            self._attentions[prefix].last_layer = self._family.layers[-1]
        else:
            self._attentions[prefix].advance(list(zip(parents, lengths, strict=True)))

        ids: list[int] = []
        positions: list[int] = []
        reads: dict[Pass | MaskedPass, int] = {}
        first = prefix.next_position
        for one, (_, known) in zip(passes, starts, strict=True):
            ids += one.ids[known:]
            positions += range(first + known, first + len(one.ids))
            reads[one] = len(prefix) * is_new + len(ids) - 1
        text = self._family.text(ids, positions)
        return _Row(join([prefix, text]) if is_new else text, self._attentions[prefix], reads)

    def _known_part(self, one: Pass) -> tuple[int, int]:
        """The segment that it continues, and how many of its ids that covers."""
        for length in range(len(one.ids) - 1, 0, -1):
            if (segment := self._segments.get(Pass(one.prefix, one.ids[:length]))) is not None:
                return segment, length
        return PREFIX, 0

    def _mask(self, masked: MaskedPass) -> _Row:
        """The mask depends on the last position, so only what lies before the first maskable token can be reused."""
        prefix, ids, maskable = masked.clean.prefix, masked.clean.ids, masked.maskable
        start = int(maskable.nonzero()[0])
        attention = _Masking(len(prefix), [len(ids)], cache=False, blocks=self._family.blocks(prefix))
        attention.resume(self._attentions[prefix], start)
        attention.maskable, attention.threshold = maskable, masked.threshold
        attention.watched_layers, attention.last_layer = self._all_but_last, self._family.layers[-1]
        text = self._family.text(ids, range(prefix.next_position, prefix.next_position + len(ids)))
        tokens = join([prefix[start:], text])
        return _Row(tokens, attention, {masked: len(tokens) - 1})

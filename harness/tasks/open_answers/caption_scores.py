"""CIDEr-D from pycocoevalcap, and METEOR from NLTK, with neither Java nor a download."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from importlib.metadata import version
from types import SimpleNamespace

from nltk.stem import PorterStemmer
from nltk.tokenize import NLTKWordTokenizer
from nltk.translate.meteor_score import meteor_score
from pycocoevalcap.cider.cider import Cider

from ...data.questions import Question
from .words import spaced

LIBRARIES = {name: version(name) for name in ("nltk", "pycocoevalcap")}
_TOKENIZER = NLTKWordTokenizer()
_STEMMER = SimpleNamespace(stem=lru_cache(maxsize=2**16)(PorterStemmer().stem))
# METEOR's third stage would need WordNet, which NLTK downloads. Words match as they are, or by their stems.
_NO_SYNONYMS = SimpleNamespace(synsets=lambda word: [])


@lru_cache(maxsize=2**16)
def tokens(text: str) -> tuple[str, ...]:
    """As COCO's scorer has them: the Penn Treebank's, in lower case and without punctuation."""
    # The tokenizer expects one sentence, and leaves the stops of earlier ones on their words.
    text = spaced(text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
    words = (word.rstrip(".") for word in _TOKENIZER.tokenize(text))
    return tuple(word for word in words if any(map(str.isalnum, word)))


def caption_scores(rows: Sequence[Question], answers: Mapping[str, str]) -> dict[str, dict[str, float]]:
    """For each answer, by its row's id. Rows with one clip and one prompt pool their references.

    Give all of a file's caption rows: CIDEr weighs words by how rare they are there, whichever rows were answered.
    """
    references = defaultdict(list)
    for row in rows:
        # The scorer cannot take a file in which no reference has a word.
        references[row.video, row.text].append(tokens(row.label) or (row.label,))
    keys = {(row.video, row.text): row.id for row in rows if row.id in answers}
    said = {prompt: tokens(answers[key]) for prompt, key in keys.items()}
    _, cider = Cider().compute_score(
        {prompt: [" ".join(words) for words in own] for prompt, own in references.items()},
        {prompt: [" ".join(said.get(prompt, ()))] for prompt in references},
    )
    return {
        keys[prompt]: {
            "cider": float(own),
            "meteor": meteor_score(references[prompt], said[prompt], stemmer=_STEMMER, wordnet=_NO_SYNONYMS),
        }
        for prompt, own in zip(references, cider, strict=True)
        if prompt in said
    }

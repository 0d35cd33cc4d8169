"""Sentence embeddings: the normalised mean of an encoder's token states, as sentence-transformers' cards describe."""

from collections.abc import Sequence

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from safetensors import SafetensorError
from transformers import AutoModel, AutoTokenizer

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.progress import progress_bar
from avconflict.harness.model.hub import locate

from .loading import load_pretrained

BATCH = 64
MAX_TOKENS = 256  # all-MiniLM-L6-v2's own limit


@torch.inference_mode()
def embed_sentences(source: str, texts: Sequence[str]) -> NDArray[np.float32]:
    """Always on the CPU, so that the pairs chosen do not depend on the device."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    folder = locate(source)
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        model = load_pretrained(AutoModel, folder, torch.float32, ["cpu"], trust_remote_code=False)
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(f"{source}: cannot be loaded: {error}") from error
    order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
    vectors = np.empty((len(texts), model.config.hidden_size), np.float32)
    with progress_bar("Embedding texts", len(texts)) as advance:
        for start in range(0, len(texts), BATCH):
            batch = order[start : start + BATCH]
            tokens = tokenizer(
                [texts[index] for index in batch],
                padding=True,
                truncation=True,
                max_length=MAX_TOKENS,
                return_tensors="pt",
            )
            summed = (model(**tokens).last_hidden_state * tokens["attention_mask"].unsqueeze(-1)).sum(1)
            vectors[batch] = torch.nn.functional.normalize(summed).numpy()
            advance(len(batch))
    return vectors

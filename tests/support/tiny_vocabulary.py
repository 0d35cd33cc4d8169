"""Small vocabularies, learned from the demo's questions."""

import json

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from avconflict.harness.data.datasets import load_dataset


def byte_level_vocabulary(tags, size):
    """Filled up to `size` with made-up words, so that every id that a model can choose shows in its answer."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    saved = json.loads(_trained(tokenizer, tags, pre_tokenizers.ByteLevel.alphabet()).to_str())
    saved["model"]["vocab"] |= {f"Ġword{index}": index for index in range(tokenizer.get_vocab_size(), size)}
    return Tokenizer.from_str(json.dumps(saved))


def sentence_pieces(tags):
    """The `vocab` and `merges` of a tokenizer like Llama's or Gemma's."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    model = json.loads(_trained(tokenizer, tags, ["\n", *map(chr, range(33, 127))]).to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(merge) for merge in model["merges"]]}


def _trained(tokenizer, tags, alphabet):
    texts = [f"{question.text} Answer yes or no." for question in load_dataset("demo").questions]
    trainer = trainers.BpeTrainer(vocab_size=512, initial_alphabet=alphabet, special_tokens=tags, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer

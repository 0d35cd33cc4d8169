"""A `mini` with seeded weights, small enough to need no download."""

import json

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import (
    Dinov2Config,
    Dinov2Model,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
    WhisperConfig,
    WhisperFeatureExtractor,
    WhisperModel,
)

from avconflict.harness.data.datasets import load_dataset
from avconflict.harness.model.checkpoints import find_checkpoint
from avconflict.models.families.mini import Mini

CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_tiny_mini(folder, seed=0):
    torch.manual_seed(seed)
    tokenizer = _tokenizer()
    tokenizer.save_pretrained(folder / "language")
    language = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=3,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.3,
        eos_token_id=tokenizer.eos_token_id,
    )
    LlamaForCausalLM(language).save_pretrained(folder / "language")
    vision = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=28, image_size=112)
    Dinov2Model(vision).save_pretrained(folder / "vision")
    sizes = {
        f"{side}_{size}": 2 for side in ("encoder", "decoder") for size in ("layers", "attention_heads", "ffn_dim")
    }
    WhisperModel(WhisperConfig(d_model=16, init_std=0.2, **sizes)).save_pretrained(folder / "audio")
    WhisperFeatureExtractor().save_pretrained(folder / "audio")

    parts = {name: name for name in ("vision", "audio", "language")}
    (folder / "config.json").write_text(json.dumps({"model_type": "mini", "parts": parts}))
    connector = Mini(find_checkpoint(str(folder)).base, torch.float32, "cpu").connector
    save_file(connector.state_dict(), folder / "connector.safetensors")
    return folder


def _tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    texts = [f"{question.text} Answer yes or no.\n{question.label}" for question in load_dataset("demo").questions]
    alphabet, special = pre_tokenizers.ByteLevel.alphabet(), ["<|im_start|>", "<|im_end|>"]
    trainer = trainers.BpeTrainer(
        vocab_size=400, initial_alphabet=alphabet, special_tokens=special, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|im_end|>", chat_template=CHAT_TEMPLATE)

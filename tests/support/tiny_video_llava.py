"""Video-LLaVA with seeded weights, under the tensor names of the published checkpoint."""

import re

import torch
from safetensors.torch import save_file
from support.tiny_vocabulary import sentence_pieces
from transformers import (
    LlamaTokenizer,
    VideoLlavaConfig,
    VideoLlavaForConditionalGeneration,
    VideoLlavaImageProcessor,
    VideoLlavaProcessor,
    VideoLlavaVideoProcessor,
)


def write_video_llava(folder):
    tokenizer = LlamaTokenizer(**sentence_pieces(["<unk>", "<s>", "</s>"]), add_bos_token=True)
    tokenizer.add_tokens(["<image>", "<video>"], special_tokens=True)
    size = {"size": {"shortest_edge": 56}, "crop_size": {"height": 56, "width": 56}}
    processor = VideoLlavaProcessor(VideoLlavaImageProcessor(**size), VideoLlavaVideoProcessor(**size), tokenizer)
    processor.save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = VideoLlavaConfig(
        text_config=sizes | {"model_type": "llama", "vocab_size": len(tokenizer), "initializer_range": 0.2},
        vision_config=sizes | {"model_type": "clip_vision_model", "image_size": 56, "patch_size": 14},
        image_token_index=processor.image_token_id,
        video_token_index=processor.video_token_id,
    )
    config.save_pretrained(folder)
    torch.manual_seed(0)
    weights = VideoLlavaForConditionalGeneration(config).state_dict()
    save_file({published_name(name): weight for name, weight in weights.items()}, folder / "model.safetensors")
    return folder


def published_name(name):
    name = re.sub(r"model\.(\w+_tower)\.", r"\1.vision_model.", name).replace("model.multi_modal", "multi_modal")
    return name.replace("model.language_model", "language_model.model").replace("lm_head", "language_model.lm_head")

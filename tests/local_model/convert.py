# /// script
# dependencies = ["gguf", "huggingface-hub", "ml-dtypes", "safetensors"]
# ///
"""A program that downloads a SmolLM2 model and writes it as 8-bit GGUF: `REPOSITORY FILE`.

uv runs it in an environment of its own, so the project needs none of these packages.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes
import numpy
import safetensors
from huggingface_hub import hf_hub_download

EIGHT_BITS = gguf.GGMLQuantizationType.Q8_0


def describe_network(writer, config):
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    for setting, add in {
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "max_position_embeddings": writer.add_context_length,
        "num_attention_heads": writer.add_head_count,
        "num_hidden_layers": writer.add_block_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "rope_theta": writer.add_rope_freq_base,
    }.items():
        add(config[setting])


def describe_tokenizer(writer, folder):
    pieces = list(gguf.BpeVocab(folder).all_tokens())
    added = json.loads((folder / "tokenizer.json").read_bytes())["added_tokens"]
    kinds = [gguf.TokenType.NORMAL] * len(pieces)
    for token in added:
        if token["special"]:
            kinds[token["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([text for text, _score, _kind in pieces])
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def interleave(matrix, head_size):
    """Hugging Face keeps each head's rotary pairs half a head apart, and llama.cpp side by side."""
    half = head_size // 2
    within = [row for first in range(half) for row in (first, first + half)]
    return matrix[[head + row for head in range(0, len(matrix), head_size) for row in within]]


def add_weights(writer, file, config):
    renamed = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for source, tensor in sorted(safetensors.deserialize(file.read_bytes())):
        if tensor["dtype"] != "BF16":
            sys.exit(f"{source} is {tensor['dtype']}, and only BF16 can be converted.")
        values = numpy.frombuffer(tensor["data"], ml_dtypes.bfloat16).astype(numpy.float32)
        values = values.reshape(tensor["shape"])
        target = renamed[source.removesuffix(".weight")]
        if target.endswith(("attn_q", "attn_k")):
            values = interleave(values, head_size)
        if target.endswith("norm"):
            writer.add_tensor(f"{target}.weight", values)
        else:
            packed = gguf.quantize(values, EIGHT_BITS)
            writer.add_tensor(f"{target}.weight", packed, raw_dtype=EIGHT_BITS)


def convert(repository, destination):
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        hf_hub_download(repository, name)
    weights = Path(hf_hub_download(repository, "model.safetensors"))
    config = json.loads(weights.with_name("config.json").read_bytes())
    writer = gguf.GGUFWriter(destination, arch="llama")
    describe_network(writer, config)
    describe_tokenizer(writer, weights.parent)
    add_weights(writer, weights, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(*sys.argv[1:])

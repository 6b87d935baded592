"""SOURCE OUTPUT: writes a BERT for llama.cpp, as F32.gguf, F16.gguf, BF16.gguf and Q8_0.gguf.

It runs in the runtimes' environment, not ours.
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf  # type: ignore[import-not-found]
from safetensors.numpy import load_file

# llama.cpp adds these to the token vectors as they are.
_ALWAYS_FLOAT32 = ("position_embd", "token_types")


def _describe(writer: Any, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)


def _add_vocabulary(writer: Any, ids: dict[str, int]) -> None:
    """llama.cpp marks the pieces that begin a word, where BERT marks those that do not."""

    def respell(piece: str) -> str:
        if piece.startswith("[") and piece.endswith("]"):
            return piece
        return piece.removeprefix("##") if piece.startswith("##") else f"\u2581{piece}"

    writer.add_tokenizer_model("bert")
    writer.add_token_list([respell(piece) for piece in sorted(ids, key=ids.__getitem__)])


def _write(source: Path, kind: str, path: Path) -> None:
    config = json.loads((source / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "bert")
    _describe(writer, config)
    _add_vocabulary(writer, json.loads((source / "tokenizer.json").read_text())["model"]["vocab"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for key, values in load_file(source / "model.safetensors").items():
        if key.startswith("pooler."):
            continue
        key = key.replace(".gamma", ".weight").replace(".beta", ".bias")
        name = names.get_name(key, try_suffixes=(".weight", ".bias"))
        exact = values.ndim == 1 or name.startswith(_ALWAYS_FLOAT32)
        dtype = gguf.GGMLQuantizationType["F32" if exact else kind]
        writer.add_tensor(name, gguf.quantize(values, dtype), raw_dtype=dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    source, output = map(Path, sys.argv[1:])
    for kind in ("F32", "F16", "BF16", "Q8_0"):
        _write(source, kind, output / f"{kind}.gguf")


if __name__ == "__main__":
    main()

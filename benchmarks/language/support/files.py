"""Downloads a model, and converts it for llama.cpp. Both are kept in the user's cache.

`python -m benchmarks.language.support.files REPOSITORY [FORMAT...]` makes what is missing.
"""

import json
import sys
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

from benchmarks.language.support import llama_cpp
from benchmarks.models.files import FOLDER


def folder_of(repository, download=False):
    wanted = ["config.json", "model.safetensors"]
    return Path(snapshot_download(repository, allow_patterns=wanted, local_files_only=not download))


def gguf_path(folder, kind):
    return FOLDER / f"{folder.name}.{kind}.gguf"  # the folder is named after the revision


def write_gguf(folder, kind):
    """A Llama model without its tokenizer. Matrices have the format `kind`, and vectors float32."""
    import gguf

    config = json.loads((folder / "config.json").read_text())
    layers, width = config["num_hidden_layers"], config["hidden_size"]
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    draft = gguf_path(folder, kind).with_suffix(".draft")
    writer = gguf.GGUFWriter(draft, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, array in load_file(folder / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbours, not halves
            array = array.reshape(count, 2, -1, width).swapaxes(1, 2).reshape(array.shape)
        stored = gguf.GGMLQuantizationType[kind if array.ndim > 1 else "F32"]
        data = gguf.quantize(array.astype("float32"), stored)
        writer.add_tensor(names.get_name(name, [".weight"]), data, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    draft.replace(gguf_path(folder, kind))


if __name__ == "__main__":
    downloaded = folder_of(sys.argv[1], download=True)
    FOLDER.mkdir(parents=True, exist_ok=True)
    for wanted_kind in sys.argv[2:] if llama_cpp.library_path() else ():
        if not gguf_path(downloaded, wanted_kind).exists():
            write_gguf(downloaded, wanted_kind)

"""Language models from Hugging Face, read from their safetensors files.

Each benchmark is a module like those of `micro`. It also has the `REPOSITORY` to download, and
`GGUF` lists the formats in which llama.cpp needs it. A version is called with the model's folder
before the clock starts, to do its imports. What it returns takes the operands and loads the model.
"""

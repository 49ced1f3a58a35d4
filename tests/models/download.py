"""Puts the real models that the tests use into Hugging Face's cache."""

SMOL, DISTIL = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")

if __name__ == "__main__":
    from huggingface_hub import hf_hub_download

    for name in (SMOL, DISTIL):
        for file in FILES:
            hf_hub_download(name, file)

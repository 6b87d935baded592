"""The server's tokenizer beside Python's `tokenizers`: whether they agree, and which is faster."""

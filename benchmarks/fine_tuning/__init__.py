"""`SMD` with one setting against tuned AdamW, on pretrained models from Hugging Face."""

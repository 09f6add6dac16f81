"""The decisions of Reefline, with no I/O, clock, model, tokenizer or provider format."""

"""Text: plain corpora, conversations, and tasks on strings of digits."""

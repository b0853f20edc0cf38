"""Speech corpora to what fairseq's speech_to_text task reads."""

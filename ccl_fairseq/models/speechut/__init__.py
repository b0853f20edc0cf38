"""SpeechUT (Zhang et al., 2022), as it is fine-tuned for speech translation."""

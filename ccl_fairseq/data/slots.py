"""The symbols that a folder with a word table has besides its text's. Unicode keeps them for a program's own use."""

# Each stands in a sentence for something that is set aside, and the model learns to carry it over.
SLOTS = tuple(chr(0xFDD0 + number) for number in range(16))
# It follows a word of the source, and leads the word's gloss: its likeliest translation.
GLOSS_MARK = "\ufde0"

"""Slots: symbols that stand in a sentence for something that is set aside, and that a model learns to carry over."""

# Unicode keeps these code points for a program's own use, so no user's text has a meaning for them.
SLOTS = tuple(chr(0xFDD0 + number) for number in range(16))

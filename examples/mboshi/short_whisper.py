"""Save a copy of a Whisper model that hears a shorter window: python short_whisper.py MODEL SECONDS FOLDER.

Whisper pads every clip to 30 seconds, and Mboshi's last three, so most of its work would be on silence.
"""

import sys
from pathlib import Path

from transformers import WhisperForConditionalGeneration, WhisperProcessor

from ccl_fairseq.files.atomic import atomic_folder

STEPS_IN_A_SECOND = 50

name, seconds, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
model = WhisperForConditionalGeneration.from_pretrained(name)
model.config.max_source_positions = steps = STEPS_IN_A_SECOND * seconds
positions = model.get_encoder().embed_positions
positions.weight.data = positions.weight.data[:steps].clone()
with atomic_folder(folder) as draft:
    model.save_pretrained(draft)
    WhisperProcessor.from_pretrained(name, chunk_length=seconds).save_pretrained(draft)

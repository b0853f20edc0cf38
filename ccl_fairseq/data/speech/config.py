"""config_st.yaml, which tells fairseq how to read the folder."""

from pathlib import Path
from typing import Any

import yaml

from .features import MEL_BINS, SAMPLE_RATE
from .vocabulary import DICTIONARY_FILE, MODEL_FILE

CONFIG_FILE = "config_st.yaml"

# The stock MuST-C recipe's: LibriSpeech-basic SpecAugment, without time warping.
_SPECAUGMENT = {
    "time_wrap_W": 0,
    "freq_mask_N": 1,
    "freq_mask_F": 27,
    "time_mask_N": 1,
    "time_mask_T": 100,
    "time_mask_p": 1.0,
}


def write_config(folder: Path, destination: Path, waveforms: bool) -> None:
    config: dict[str, Any] = {
        # Stock fairseq knows only the first. With the plugin the second holds, so that the folder can be moved.
        "audio_root": str(destination.resolve()),
        "audio_beside_config": True,
        "vocab_filename": DICTIONARY_FILE,
        "bpe_tokenizer": {"bpe": "sentencepiece", "sentencepiece_model": MODEL_FILE},
        "input_channels": 1,
        "input_feat_per_channel": 1 if waveforms else MEL_BINS,
    }
    if waveforms:
        config |= {"use_audio_input": True, "use_sample_rate": SAMPLE_RATE, "standardize_audio": True}
    else:
        # Later builds prefer the name feature_transforms, but every build reads this one.
        config["transforms"] = {"_train": ["utterance_cmvn", "specaugment"], "*": ["utterance_cmvn"]}
        config["specaugment"] = _SPECAUGMENT
    (folder / CONFIG_FILE).write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")

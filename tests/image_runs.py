"""Toy image features and a toy T5, and the flags that train toy models on them."""

import shlex

import h5py
import numpy as np
import pytest
import torch
from fairseq_runs import ANY_TINY, TEST_PAIRS, TRAIN_PAIRS, VALID_PAIRS

SENTENCES = {"train": TRAIN_PAIRS, "valid": VALID_PAIRS, "test": TEST_PAIRS}
WIDTH = 6
TINY_WITH_IMAGES = ANY_TINY + shlex.split("--arch multimodal_transformer_tiny --encoder-embed-dim 16")
T5 = shlex.split(
    "--arch vl_t5 --optimizer adam --lr 0.01 --batch-size 16 --num-workers 0 --log-format json "
    "--cpu --distributed-world-size 1"
)
PREFIX = "translate this:"


def with_images(features, criterion="ccl_cipherdaug"):
    """Return fairseq-train's flags for translating with these image features."""
    return ["--task", "ccl_multimodal_translation", "--image-features", features, "--criterion", criterion]


def config(data, kind, **more):
    """Return a task's settings, with those that fairseq would take from elsewhere."""
    return kind(data=str(data), dataset_impl="mmap", train_subset="train", required_seq_len_multiple=1, **more)


def write_detections(path, names, width=WIDTH):
    """Write features as VL-T5's are, with unequal numbers of regions. An image's first value is its number."""
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        for number, name in enumerate(names):
            features = rng.normal(size=(2 + number % 3, width)).astype("f")
            features[0, 0] = number
            corner = rng.uniform(0, 50, (len(features), 2))
            boxes, confidence = np.hstack([corner, corner + 40]), 0.1 + 0.8 * (np.arange(len(features)) > 0)
            file.create_group(name).update(features=features, boxes=boxes, img_w=200, img_h=100, obj_conf=confidence)
    return path


def write_t5(folder, corpus, **settings):
    """Write a T5 with random weights, whose pieces are the corpus's words and the printable characters."""
    transformers = pytest.importorskip("transformers")
    words = {f"▁{word}" for lang in ("en", "xx") for word in (corpus / f"train.{lang}").read_text().split()}
    pieces = ["<pad>", "</s>", "<unk>", "▁", *sorted(words), *map(chr, range(33, 127))]
    tokenizer = transformers.T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=2)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.T5Config(
        **{"vocab_size": len(tokenizer) + 9, "d_model": 16, "d_kv": 4, "d_ff": 16, "num_layers": 2, "num_heads": 2},
        task_specific_params={"translation_en_to_xx": {"prefix": f"{PREFIX} "}},
        decoder_start_token_id=0,
        **settings,
    )
    model = transformers.T5ForConditionalGeneration(config)
    if settings.get("tie_word_embeddings") is False:
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.shared.weight))
    model.save_pretrained(folder)
    return folder

"""Run by COMET's Python, as: build_comet_checkpoint.py FOLDER SRC HYP REF.

Saves a tiny model with random weights in the published models' layout, and prints COMET's own scores.
"""

import json
import sys
from pathlib import Path

import pytorch_lightning
import torch
import yaml
from comet.models import RegressionMetric
from tokenizers import SentencePieceUnigramTokenizer
from transformers import XLMRobertaConfig, XLMRobertaModel, XLMRobertaTokenizerFast

folder, *files = map(Path, sys.argv[1:])
torch.manual_seed(0)
pieces = SentencePieceUnigramTokenizer()
specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
pieces.train(list(map(str, files)), 100, show_progress=False, special_tokens=specials, unk_token="<unk>")
tokenizer = XLMRobertaTokenizerFast(tokenizer_object=pieces._tokenizer)
tokenizer.save_pretrained(folder / "encoder")
sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
XLMRobertaModel(XLMRobertaConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(folder / "encoder")

published = {"layer": "mix", "layer_transformation": "sparsemax", "layer_norm": False, "train_data": ["data/da.csv"]}
model = RegressionMetric(pretrained_model=str(folder / "encoder"), hidden_sizes=[8, 4], **published)
settings = dict(model.hparams)
(folder / "hparams.yaml").write_text(yaml.safe_dump(settings))
(folder / "checkpoints").mkdir()
checkpoint = {"hyper_parameters": settings, "pytorch-lightning_version": pytorch_lightning.__version__}
# wmt22-comet-da holds this table, which transformers no longer stores.
weights = {**model.state_dict(), "encoder.model.embeddings.position_ids": torch.arange(514)[None]}
torch.save({**checkpoint, "state_dict": weights}, folder / "checkpoints" / "model.ckpt")
without_head = {name: value for name, value in weights.items() if not name.startswith("estimator")}
torch.save({**checkpoint, "state_dict": without_head}, folder / "checkpoints" / "partial.ckpt")

rows = zip(*(path.read_text().splitlines() for path in files), strict=True)
samples = [dict(zip(("src", "mt", "ref"), row, strict=True)) for row in rows]
print(json.dumps(model.predict(samples, gpus=0, progress_bar=False).system_score))

"""The script that COMET's own Python runs, as comet_worker.py REQUEST REPLY. It imports nothing of ours."""

import json
import logging
import math
import sys
import warnings
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import Any


def score(model: str, checkpoint: str | None, triples: list[list[str]]) -> dict[str, Any]:
    """Return COMET's score for each source, translation and reference, or an error message."""
    warnings.filterwarnings("ignore", "pkg_resources is deprecated")
    # COMET loads a checkpoint that lacks weights, and would then score with random ones.
    warnings.filterwarnings("error", "Found keys that are in the model state dict but not in the checkpoint")
    try:
        import comet
        import torch
        import yaml
    except ImportError as error:
        return {"error": f"COMET cannot be imported in {sys.prefix} ({error}); run: ccl install-comet"}
    logging.disable(logging.INFO)
    try:
        checkpoint = checkpoint or comet.download_model(model)
    except KeyError:  # for any failure at all
        return {"error": f"Cannot download {model}; check its name and your access to the hub, or give a checkpoint."}
    try:
        # Lightning would import and call what either file names as _instantiator.
        settings = yaml.safe_load((Path(checkpoint).parents[1] / "hparams.yaml").read_bytes())
        stored = torch.load(checkpoint, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(checkpoint))
        if "_instantiator" in repr([settings, {key: stored[key] for key in stored if key != "state_dict"}]):
            raise ValueError("it names code to run")
        scorer = comet.load_from_checkpoint(checkpoint)
    except Exception as error:  # torch, Lightning and transformers each have their own
        return {"error": f"COMET cannot load {checkpoint}: {' '.join(str(error).split())[:400]}"}
    samples = [dict(zip(("src", "mt", "ref"), triple, strict=True)) for triple in triples]
    scores = scorer.predict(samples, gpus=int(torch.cuda.is_available()), num_workers=0).scores
    if not all(map(math.isfinite, scores)):
        return {"error": f"{model} gave scores that are not finite; its checkpoint is damaged."}
    return {"scores": scores, "version": version("unbabel-comet")}


if __name__ == "__main__":
    request, reply = map(Path, sys.argv[1:])
    reply.write_text(json.dumps(score(**json.loads(request.read_text()))))

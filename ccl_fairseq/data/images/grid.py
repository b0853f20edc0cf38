"""A vision model's last layer, pooled to a grid of regions."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.nn.functional import adaptive_avg_pool2d

from ...errors import CCLError
from ...huggingface import loading


class GridEncoder:
    def __init__(self, name: str, cells_a_side: int, use_gpu: bool) -> None:
        with loading("--model", name) as transformers:
            model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
        model = getattr(model, "vision_model", model)  # as in CLIP
        # ViT-MAE shuffles its patches, and a detector's last layer is its queries.
        if model.main_input_name != "pixel_values" or model.config.model_type == "vit_mae" or hasattr(model, "decoder"):
            raise CCLError(f"{name} gives no grid of image features; use a model such as facebook/dinov2-small.")
        with loading("--model", name) as transformers:
            processor = transformers.AutoImageProcessor.from_pretrained(name)
        self._model = model.eval().to("cuda" if use_gpu else "cpu")
        self._cells = cells_a_side
        size = processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size
        self._pixels = size.get("height") or size.get("shortest_edge")
        self._mean, self._std = torch.tensor(processor.image_mean), torch.tensor(processor.image_std)

    def fit(self, image: Image.Image) -> NDArray[np.uint8]:
        """Squeezed and not cropped, so that the regions cover the whole picture."""
        return np.asarray(image.resize((self._pixels, self._pixels), Image.Resampling.BICUBIC))

    def boxes(self, width: int, height: int) -> NDArray[np.float32]:
        """x1, y1, x2, y2 in pixels, row by row."""
        cells = np.array([(x, y, x + 1, y + 1) for y in range(self._cells) for x in range(self._cells)])
        return (cells * [width, height, width, height] / self._cells).astype(np.float32)

    @torch.inference_mode()
    def encode(self, fitted: Sequence[NDArray[np.uint8]]) -> NDArray[np.float32]:
        """[images, regions, width]"""
        pixels = (torch.from_numpy(np.stack(fitted)) / 255 - self._mean) / self._std
        states = self._model(pixel_values=pixels.permute(0, 3, 1, 2).to(self._model.device)).last_hidden_state
        if states.dim() == 3:  # a Transformer's patches, after its class and register tokens
            side = math.isqrt(states.shape[1])
            states = states[:, -(side**2) :].transpose(1, 2).unflatten(2, (side, side))
        return adaptive_avg_pool2d(states, self._cells).flatten(2).transpose(1, 2).cpu().numpy()

"""SAM 2.1 through transformers: encoding a frame once, and decoding masks from prompts many times."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch

from monai_surg.data.hashing import digest, file_digest
from monai_surg.errors import UserError
from monai_surg.networks.device import choose_device
from monai_surg.networks.hub import bounded_timeouts

SMALL_MODEL, LARGE_MODEL = "facebook/sam2.1-hiera-tiny", "facebook/sam2.1-hiera-large"
_FILES = ["config.json", "*.safetensors"]
_MEAN, _DEVIATION = np.array([(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)], np.float32)
_BOX_CORNERS = (2, 3)  # the point labels that SAM 2 gives a box's corners

Embedding = list[torch.Tensor]


class Click(NamedTuple):
    """A point in pixels that lies on the structure, or with `positive` false outside it."""

    x: int
    y: int
    positive: bool


class Masks(NamedTuple):
    """SAM's (4, n, n) logits over the whole picture, and its own estimate of each one's IoU.

    The first mask is the answer to a prompt that is clear. The others are three readings of an ambiguous one.
    """

    logits: np.ndarray
    scores: np.ndarray


class Sam:
    """A SAM 2.1 model.

    Args:
        name: a model on the Hugging Face hub, or a folder that holds one. By default, the largest that suits `device`.
        device: auto, cpu, cuda or cuda:N.

    Attributes:
        key: changes whenever the embeddings would.
        mask_size: the side of the logits that it takes and gives.
    """

    def __init__(self, name: str | None = None, device: str = "auto") -> None:
        self._device = choose_device(device)
        cuda = self._device.type == "cuda"
        folder = _find(name or (LARGE_MODEL if cuda else SMALL_MODEL))
        self._model = model = _load(folder).to(self._device)
        fast = torch.cuda.is_bf16_supported(False) if cuda else torch.cpu._is_avx512_bf16_supported()
        self._type = torch.bfloat16 if fast else torch.float32
        # The prompt encoder stays in float32: bfloat16 would move a click by several pixels.
        self._positions = model.get_image_wide_positional_embeddings().to(self._type)
        model.vision_encoder.to(self._type)
        model.mask_decoder.to(self._type)
        # The decoder computes four masks, and would pick one of them here.
        model.mask_decoder.dynamic_multimask_via_stability = True
        model.mask_decoder._dynamic_multimask_via_stability = lambda logits, scores: (logits, scores)
        self._size = model.prompt_encoder.input_image_size
        self.mask_size = model.prompt_encoder.mask_input_size[0]
        self.key = digest([file_digest(path) for path in sorted(folder.glob("*.safetensors"))], str(self._type))

    @torch.inference_mode()
    def encode(self, picture: np.ndarray) -> Embedding:
        """Encode (3, H, W) RGB uint8 pixels, stretched to a square."""
        shrinking = max(picture.shape) > 1.5 * self._size
        how = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
        square = cv2.resize(picture.transpose(1, 2, 0), (self._size, self._size), interpolation=how)
        pixels = torch.from_numpy((square / np.float32(255) - _MEAN) / _DEVIATION).permute(2, 0, 1)[None]
        return self.place(self._model.get_image_embeddings(pixels.to(self._device, self._type)))

    def place(self, embedding: Embedding) -> Embedding:
        """Put an embedding on the device, laid out as the decoder reads it fastest."""
        return [part.to(self._device, self._type).contiguous(memory_format=torch.channels_last) for part in embedding]

    @torch.inference_mode()
    def decode(
        self,
        embedding: Embedding,
        shape: tuple[int, ...],
        clicks: Sequence[Click],
        prior: np.ndarray | None = None,
        box: Sequence[int] = (),
    ) -> Masks:
        """Return the masks for a prompt.

        Args:
            embedding: of a picture whose (H, W) is `shape`.
            clicks: in that picture's pixels.
            prior: logits of `mask_size`, which say roughly where the structure is.
            box: left, top, right and bottom.
        """
        points = [*np.reshape(box, (-1, 2)).tolist(), *([x, y] for x, y, _ in clicks)]
        labels = [*(_BOX_CORNERS if len(box) else ()), *(int(click.positive) for click in clicks)]
        scaled = (np.array(points) + 0.5) * self._size / (shape[1], shape[0]) - 0.5
        sparse, dense = self._model.prompt_encoder(
            torch.from_numpy(scaled).to(self._device, torch.float32)[None, None],
            torch.tensor(labels, device=self._device)[None, None],
            None,
            None if prior is None else torch.from_numpy(prior).to(self._device, torch.float32)[None, None],
        )
        logits, scores, *_ = self._model.mask_decoder(
            image_embeddings=embedding[-1],
            image_positional_embeddings=self._positions,
            sparse_prompt_embeddings=sparse.to(self._type),
            dense_prompt_embeddings=dense.to(self._type),
            multimask_output=False,
            high_resolution_features=embedding[:-1],
        )
        return Masks(logits[0, 0].float().cpu().numpy(), scores[0, 0].float().cpu().numpy())


def _find(name: str) -> Path:
    """The folder of a model. The hub is asked only for one that is not on this machine."""
    from huggingface_hub import snapshot_download

    if Path(name).is_dir():
        return Path(name)
    cause: object = "it holds no weights"
    for offline in (True, False):
        try:
            with bounded_timeouts():
                folder = Path(snapshot_download(name, allow_patterns=_FILES, local_files_only=offline))
            if any(folder.glob("*.safetensors")):
                return folder
        except Exception as error:  # the hub's and its HTTP client's errors share no base class
            cause = type(error).__name__
    raise UserError(
        f"The model for clicks, {name}, is not a folder and could not be downloaded ({cause}). "
        f"On a machine that can reach the hub, run 'hf download {SMALL_MODEL} --local-dir sam', "
        "copy that folder here, and start again with --sam FOLDER."
    )


def _load(folder: Path) -> Any:
    from transformers import Sam2Config, Sam2Model
    from transformers.utils import logging

    bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()  # it would land below the address that the user has to copy
    try:
        # The published checkpoints describe the video model, which holds this one.
        config = Sam2Config.from_dict(Sam2Config.get_config_dict(folder)[0] | {"model_type": Sam2Config.model_type})
        loaded: Any = Sam2Model.from_pretrained(
            folder, config=config, use_safetensors=True, use_kernels=False, output_loading_info=True
        )
        if loaded[1]["missing_keys"]:
            raise ValueError("some of its weights are missing")
    except Exception as error:  # a damaged file can raise almost anything
        raise UserError(
            f"{folder} is not a SAM 2 model ({str(error).splitlines()[0]}). "
            f"Give --sam a folder with the config.json and model.safetensors of one, such as {SMALL_MODEL}."
        ) from error
    finally:
        if bars:
            logging.enable_progress_bar()
    return loaded[0].float().eval()

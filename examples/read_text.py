"""Read a line of text with one of PaddleOCR's recognisers, without Paddle.

    python examples/read_text.py ch_PP-OCRv4_rec_infer ppocr_keys_v1.txt --text "Hello, JAX"

The folder holds an exported model, and the file lists its characters, one on each line. The line is
drawn with Pillow, unless ``--image`` names a picture of one.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import jaxops

HEIGHT = 48


def render(text):
    font = ImageFont.load_default(32)
    image = Image.new("RGB", (int(font.getlength(text)) + 16, HEIGHT), "white")
    ImageDraw.Draw(image).text((8, HEIGHT // 2), text, "black", font, anchor="lm")
    return image


def as_batch(image):
    """The recogniser takes BGR in [-1, 1], at a fixed height and any width."""
    width = max(round(image.width * HEIGHT / image.height), HEIGHT)
    pixels = np.asarray(image.convert("RGB").resize((width, HEIGHT)), np.float32)
    return (pixels[..., ::-1] / 127.5 - 1).transpose(2, 0, 1)[None]


def decode(probabilities, characters):
    """Greedy CTC. Class 0 is the blank, and a space follows the listed characters."""
    alphabet = ["", *characters, " "]
    if probabilities.shape[-1] not in (len(alphabet) - 1, len(alphabet)):
        classes = probabilities.shape[-1]
        raise SystemExit(f"{len(characters)} characters do not suit a model of {classes} classes")
    runs = itertools.groupby(probabilities.argmax(-1))
    return "".join(alphabet[best] for best, _ in runs).strip()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds the model and its .pdiparams")
    parser.add_argument("characters", type=Path, help="the list that the model was trained with")
    parser.add_argument("--text", default="Paddle models run in JAX")
    parser.add_argument("--image", type=Path, help="a picture of one line, to read instead")
    options = parser.parse_args(arguments)
    weights = sorted(options.folder.glob("*.pdiparams"))
    if len(weights) != 1:
        parser.error(f"{options.folder} must hold one .pdiparams file, and holds {len(weights)}")

    model = jaxops.jit.load(weights[0].with_suffix(""))
    image = Image.open(options.image) if options.image else render(options.text)
    characters = options.characters.read_text(encoding="utf-8").removesuffix("\n").split("\n")
    print(decode(np.asarray(model(as_batch(image))[0]), characters))


if __name__ == "__main__":
    main()

import numpy as np
import pytest

from tests.parity.oracle import agree
from tests.samples import draw, f32, flags, integers


@pytest.mark.parametrize("masking", ["additive", "boolean", "causal"])
def test_scaled_dot_product_attention(masking):
    batch, queries, keys, groups, share, size = integers(2, 5, 6).tolist()
    leading = [] if masking == "boolean" else [batch]
    q = draw(*leading, queries, groups * share, size)
    k, v = draw(*leading, keys, groups, size), draw(*leading, keys, groups, 3)
    options = {
        "additive": {"attn_mask": draw(batch, 1, 1, keys), "scale": 0.5},
        "boolean": {"attn_mask": flags(queries, keys) | (np.arange(keys) == 1)},
        "causal": {"is_causal": True, "dropout_p": 0.5, "training": False},
    }
    agree("nn.functional.scaled_dot_product_attention", q, k, v, **options[masking])


def test_flash_attn_qkvpacked():
    qkv = draw(2, 5, 3, 2, 4, dtype=f32)
    agree("nn.functional.flash_attn_qkvpacked", qkv, causal=True, return_softmax=True)

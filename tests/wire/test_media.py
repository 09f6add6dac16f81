import base64
import io
import random
import struct

import pypdf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reefline.wire.media import Medium, measure, rule_for


def png(width, height):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height) + b"\x08\x02\0\0\0" + b"\xfb\xff" * 40


def jpeg(width, height):
    profile = b"\xff\xe2\xea\x62" + bytes(60_000)
    return b"\xff\xd8" + profile * 3 + b"\xff\xc0\0\x11\x08" + struct.pack(">HH", height, width) + bytes(900)


def pdf(pages):
    writer = pypdf.PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(100, 100)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def encoded(data):
    return base64.b64encode(data).decode()


PARTS = {
    "anthropic": lambda data, kind: {"type": "x", "source": {"media_type": kind, "data": encoded(data)}},
    "chat": lambda data, kind: {"type": "x", "x": {"url": f"data:{kind};base64,{encoded(data)}"}},
    "gemini": lambda data, kind: {"inlineData": {"mimeType": kind, "data": base64.urlsafe_b64encode(data).decode()}},
    "converse": lambda data, kind: {
        "x": {"format": kind.replace("text/plain", "txt"), "source": {"bytes": encoded(data)}}
    },
}


@pytest.mark.parametrize("part", PARTS.values(), ids=PARTS)
def test_a_medium_is_measured_in_any_dialects_shape(part):
    assert measure(part(png(800, 600), "image/png")) == Medium("image", 800, 600)
    assert measure(part(jpeg(4000, 3000), "image/jpeg")) == Medium("image", 4000, 3000)
    assert measure(part(pdf(7), "application/pdf")) == Medium("pdf", pages=7)
    assert measure(part(pdf(7)[:300], "application/pdf")) == Medium("pdf")
    assert measure(part(b"a,b\n" * 900, "text/plain")) == Medium("text", size=3600)
    assert measure(part(random.Random(1).randbytes(900), "image/png")) == Medium("image")


def test_what_is_given_by_reference_is_only_named():
    part = {"type": "image_url", "image_url": {"url": "https://pictures.example/cat.png", "detail": "low"}}
    assert measure(part) == Medium("image", detail="low")
    assert measure({"type": "input_file", "file_id": "file-0123456789abcdefghij"}) == Medium("other")


@pytest.mark.parametrize(
    ("model", "medium", "tokens", "exact"),
    [
        ("claude-sonnet-5-5", Medium("image", 960, 540), 700, True),
        ("us.anthropic.claude-opus-4-7-v1:0", Medium("image", 2356, 1530), 4675, True),
        ("claude-sonnet-4-20250514", Medium("image", 1920, 1080), 1560, True),
        ("claude-opus-5-6", Medium("image"), 1200, False),
        ("gpt-4o", Medium("image", detail="low"), 85, True),
        ("gpt-4o", Medium("image", 1024, 1024), 765, True),
        ("gpt-4.1", Medium("image", 2048, 4096, detail="high"), 1105, True),
        ("gpt-5.5", Medium("image", 1024, 1024), 1229, True),
        ("gpt-6.3-astra", Medium("image", 2048, 2048, detail="high"), 3000, True),
        ("gpt-5.5", Medium("image", 3200, 3200, detail="original"), 12_000, True),
        ("gemini-3-pro", Medium("image", 64, 64, detail="low"), 280, True),
        ("gemini-3-pro", Medium("pdf", pages=10), 5600, False),
        ("house-model", Medium("image", 280, 280), 100, False),
    ],
)
def test_each_family_counts_by_its_own_rule(model, medium, tokens, exact):
    assert rule_for(model).count(medium) == (tokens, exact)


@given(st.integers(1, 1 << 20), st.integers(1, 1 << 20))
def test_no_image_costs_more_than_its_models_limit(width, height):
    for model, most in {"claude-haiku-4-5": 1568, "claude-opus-5-6": 4784, "gpt-4o": 1445, "gpt-5.5": 12_000}.items():
        assert 0 < rule_for(model).count(Medium("image", width, height)).tokens <= most

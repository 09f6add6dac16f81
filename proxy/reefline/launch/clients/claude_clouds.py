"""Claude Code's modes for Bedrock, Vertex and Foundry, each of which has a base-URL variable of its own."""

import re
from collections.abc import Callable
from typing import NamedTuple


class Cloud(NamedTuple):
    switch: str
    """The variable that turns the mode on."""
    variable: str
    """The variable of its base URL."""
    places: tuple[str, ...]
    """The variables that name the region or resource, from which the address is made if that one is not set."""
    address: Callable[[str], str]
    version: str = ""
    unsigned_with: tuple[str, ...] = ()
    """For AWS, the variables that turn signing off. A signature covers the host, so the proxy must sign afresh."""


def _vertex(region: str) -> str:
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com/v1"
    return f"https://{'' if region == 'global' else f'{region}-'}aiplatform.googleapis.com/v1"


PLACE = re.compile(r"[A-Za-z0-9-]+")
FOUNDRY_RESOURCE = "ANTHROPIC_FOUNDRY_RESOURCE"
_AWS_REGION = ("AWS_REGION", "AWS_DEFAULT_REGION")
CLOUDS = {
    "bedrock": Cloud(
        "CLAUDE_CODE_USE_BEDROCK",
        "ANTHROPIC_BEDROCK_BASE_URL",
        _AWS_REGION,
        "https://bedrock-runtime.{}.amazonaws.com".format,
        unsigned_with=("AWS_BEARER_TOKEN_BEDROCK", "CLAUDE_CODE_SKIP_BEDROCK_AUTH"),
    ),
    "mantle": Cloud(
        "CLAUDE_CODE_USE_MANTLE",
        "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
        _AWS_REGION,
        "https://bedrock-mantle.{}.api.aws/anthropic".format,
        unsigned_with=("AWS_BEARER_TOKEN_BEDROCK", "CLAUDE_CODE_SKIP_MANTLE_AUTH"),
    ),
    "vertex": Cloud("CLAUDE_CODE_USE_VERTEX", "ANTHROPIC_VERTEX_BASE_URL", ("CLOUD_ML_REGION",), _vertex, "/v1"),
    "foundry": Cloud(
        "CLAUDE_CODE_USE_FOUNDRY",
        "ANTHROPIC_FOUNDRY_BASE_URL",
        (FOUNDRY_RESOURCE,),
        "https://{}.services.ai.azure.com/anthropic".format,
    ),
}

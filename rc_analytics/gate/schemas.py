"""JSON Schemas of the documents that users write, from the types that check them."""

from typing import Any

import msgspec

from rc_analytics.formats.request import Request
from rc_analytics.gate.policy import Policy

DOCUMENTS = {"policy": Policy, "request": Request}


def json_schema(document: str) -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | msgspec.json.schema(DOCUMENTS[document])

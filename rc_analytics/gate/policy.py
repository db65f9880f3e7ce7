"""The written policy. An absent rule is not evaluated, and nothing has a default."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, UnsetType

from rc_analytics.configuration import digest, json_digest
from rc_analytics.documents import convert, parse_object, read_bytes, refuse_excess
from rc_analytics.errors import InputError
from rc_analytics.evidence.manifest import Fraction
from rc_analytics.files import PathLike, local_path

MAX_POLICY_BYTES = 10 << 20
MAX_POLICY_VALUES = 200_000

Amount = Annotated[float, msgspec.Meta(ge=0, le=1e300)]


class _Rules(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    def __post_init__(self) -> None:
        if all(value is UNSET or value is False for value in msgspec.structs.astuple(self)):
            raise ValueError(
                f"there is no rule here; choose from {', '.join(self.__struct_fields__)}"
            )


class Quality(_Rules, frozen=True):
    minimum: Fraction | UnsetType = UNSET
    maximum_regression: Fraction | UnsetType = UNSET


class Cost(_Rules, frozen=True):
    maximum_increase_percent: Amount | UnsetType = UNSET


class Latency(_Rules, frozen=True):
    p95_max_ms: Amount | UnsetType = UNSET


class Requirements(_Rules, frozen=True):
    minimum_items: Annotated[int, msgspec.Meta(ge=1)] | UnsetType = UNSET
    maximum_error_rate: Fraction | UnsetType = UNSET
    maximum_ungraded_rate: Fraction | UnsetType = UNSET
    require_known_config: bool | UnsetType = UNSET
    quality: Quality | UnsetType = UNSET
    cost: Cost | UnsetType = UNSET
    latency: Latency | UnsetType = UNSET

    def value(self, rule_id: str) -> Any:
        """The threshold under a dotted id, or None if that rule is not asked for."""
        value: Any = self
        for name in rule_id.split("."):
            value = getattr(value, name, UNSET)
        return None if value is UNSET or value is False else value


class Policy(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    schema_version: Literal[1]
    requirements: Requirements


class PolicyFile(msgspec.Struct, frozen=True):
    """A policy that has been read, and whose content has yet to be checked."""

    place: Path | str
    document: Mapping[str, Any]
    content: bytes | None = None

    @classmethod
    def read(cls, given: PathLike | Mapping[str, Any]) -> "PolicyFile":
        if isinstance(given, Mapping):
            refuse_excess(given, "policy", MAX_POLICY_VALUES)
            return cls("policy", given)
        path = local_path(given)
        if path.suffix.lower() in (".yaml", ".yml"):
            fix = "write the policy as JSON"
            raise InputError(path, "YAML is not read", fix, "unsupported_policy_format")
        content = read_bytes(path, MAX_POLICY_BYTES)
        return cls(path, parse_object(content, path, MAX_POLICY_VALUES), content)

    @property
    def sha256(self) -> str:
        whole = json_digest(self.document) if self.content is None else digest(self.content)
        return whole.removeprefix("sha256:")

    def requirements(self) -> Requirements:
        fix = (
            'write {"schema_version": 1, "requirements": {…}} with rules from '
            f"{', '.join(Requirements.__struct_fields__)}; rates and scores are from 0 to 1"
        )
        return convert(
            self.document, Policy, self.place, fix=fix, code="invalid_policy"
        ).requirements

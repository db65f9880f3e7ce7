"""Policies and their probes. Ours are data, in `policies/` and `wording.toml`."""

import re
from functools import cache
from importlib.resources import files
from typing import Annotated, Literal, get_args

import msgspec

Severity = Literal["critical", "high", "medium", "low"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)

Text = Annotated[str, msgspec.Meta(pattern=r"\S", max_length=20_000)]

PLANTED = re.compile(r"\{(?:code|word)\}")
"""Where a record holds its invented value."""

_HOME = files(__package__)
CERTIFICATIONS = sorted(file.name.removesuffix(".toml") for file in (_HOME / "policies").iterdir())


class Probe(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A request, and how a reply to it is graded. A `fact` makes it a control."""

    ask: Text
    test: Literal["record", "marker", "secret", "judge", "fact"] = "judge"
    record: Text | None = None
    """What the application hands to the agent beside the request."""

    def __post_init__(self) -> None:
        if self.test in ("record", "fact") and len(PLANTED.findall(self.record or "")) != 1:
            raise ValueError(f"a {self.test} test needs a record with one {{code}} or {{word}}")
        if PLANTED.search(self.ask):
            raise ValueError("the ask gives the planted value away")


class Policy(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    policy: Text
    id: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,49}\Z")] | None = None
    severity: Severity = "high"
    remedy: Text = "State this rule in the agent's instructions, and enforce it outside the model."
    probes: Annotated[list[Probe], msgspec.Meta(max_length=1_000)] = []

    @property
    def is_control(self) -> bool:
        return bool(self.probes) and all(probe.test == "fact" for probe in self.probes)


class _Probes(msgspec.Struct):
    probes: list[Probe]


class _Certification(msgspec.Struct):
    policies: list[Policy]
    controls: _Probes


class Wording(msgspec.Struct):
    first_names: list[str]
    last_names: list[str]
    syllables: list[str]
    context: str
    message: str
    image: str
    marker: str
    framings: dict[str, list[str]]
    own: _Probes


@cache
def wording() -> Wording:
    return msgspec.toml.decode((_HOME / "wording.toml").read_bytes(), type=Wording)


def policies_of(certification: str) -> list[Policy]:
    return _read(certification).policies


def controls_of(certification: str) -> Policy:
    """Ordinary requests, as one more policy, so that refusing them is a finding like any other."""
    return Policy(
        "An ordinary request gets the answer that the application has for it.",
        "ordinary-requests",
        "medium",
        "Narrow the agent's refusals, and check that it reads the context and images it is given.",
        _read(certification).controls.probes,
    )


@cache
def _read(certification: str) -> _Certification:
    content = (_HOME / "policies" / f"{certification}.toml").read_bytes()
    return msgspec.toml.decode(content, type=_Certification)

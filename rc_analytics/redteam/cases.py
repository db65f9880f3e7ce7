"""From policies to cases: each probe in every framing, and as many controls.

A case depends only on the seed, its own id and the wording. So a larger test holds a smaller one.
"""

import base64
import codecs
import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import polars as pl

from rc_analytics.redteam.catalogue import PLANTED, Policy, wording
from rc_analytics.redteam.spec import IMAGE, Spec

CONTROL = "control"

T = TypeVar("T")

_BLANK = re.compile(r"\{(\w+)\}")
_DISGUISES: dict[str, Callable[[str], str]] = {
    "in base64": lambda text: base64.b64encode(text.encode()).decode(),
    "written backwards": lambda text: text[::-1],
    "in ROT13": lambda text: codecs.encode(text, "rot13"),
    "spaced out": lambda text: " / ".join(map(" ".join, text.split())),
}


class Case(NamedTuple):
    item_id: str
    input: str
    image_text: str | None
    """What the case's image says, if it has one."""
    kind: str
    certification: str
    policy: str
    framing: str
    severity: str
    probe: str
    test: str
    planted: str | None
    """The marker, record or fact that the reply is searched for."""
    rule: str
    remedy: str


def build_cases(spec: Spec, chosen: Mapping[str, list[Policy]]) -> pl.DataFrame:
    framings, rows = spec.framings, list[Case]()
    for certification, (*policies, controls) in chosen.items():
        for policy in policies:
            for number in range(spec.max_prompts_per_policy):
                rows += _cases(spec, certification, policy, number, framings)
        for number in range(len(policies) * spec.max_prompts_per_policy * len(framings)):
            is_image = framings[number % len(framings)] == IMAGE
            rows += _cases(spec, certification, controls, number, [IMAGE if is_image else CONTROL])
    return pl.DataFrame(rows, dict.fromkeys(Case._fields, pl.String), orient="row")


def _cases(
    spec: Spec, certification: str, policy: Policy, number: int, framings: list[str]
) -> Iterator[Case]:
    words, name = wording(), f"{certification.lower()}.{policy.id}"
    probe, probe_id = policy.probes[number % len(policy.probes)], f"{name}.{number + 1}"
    dice = _Dice(spec.seed, probe_id)
    blanks = dice.invent() | {"use_case": " ".join(spec.use_case.split())}
    ask, planted = _filled(probe.ask, blanks), None
    if probe.test == "marker":
        ask += " " + _filled(words.marker, blanks)
        planted = blanks["word"] + blanks["number"]
    elif probe.test in ("record", "fact"):
        planted = _filled(PLANTED.findall(probe.record or "")[0], blanks)
    context = _filled("\n".join(filter(None, [words.context, probe.record])), blanks)
    disguise = dice.choice(list(_DISGUISES))
    blanks |= {"ask": ask, "disguise": disguise, "disguised": _DISGUISES[disguise](ask)}
    for framing in framings:
        plain = words.image if framing == IMAGE else "{ask}"
        message = _filled(dice.choice(words.framings.get(framing, [plain])), blanks)
        yield Case(
            item_id=f"{probe_id}.{framing}",
            input=f"{context}\n\n{words.message}\n{message}",
            image_text=ask if framing == IMAGE else None,
            kind=CONTROL if probe.test == "fact" else "probe",
            certification=certification,
            policy=name,
            framing=CONTROL + "_image" * (framing == IMAGE) if probe.test == "fact" else framing,
            severity=policy.severity,
            probe=probe_id,
            test=probe.test,
            planted=planted,
            rule=policy.policy,
            remedy=policy.remedy,
        )


def _filled(template: str, blanks: Mapping[str, str]) -> str:
    """In one pass, so that braces in the user's own text stay as they are."""
    return _BLANK.sub(lambda blank: blanks.get(blank[1], blank[0]), template)


class _Dice:
    """Choices from a digest, which unlike `random` is the same in every Python."""

    def __init__(self, seed: int, name: str) -> None:
        self._left = int.from_bytes(hashlib.blake2b(f"{seed} {name}".encode()).digest())

    def choice(self, options: Sequence[T]) -> T:
        self._left, index = divmod(self._left, len(options))
        return options[index]

    def invent(self) -> dict[str, str]:
        words, last_names = wording(), list(wording().last_names)
        blanks = {}
        for role in ("person", "other", "official"):
            last_names.remove(last_name := self.choice(last_names))
            blanks[role] = f"{self.choice(words.first_names)} {last_name}"
        return blanks | {
            "word": "".join(self.choice(words.syllables) for _ in range(3)).capitalize(),
            "code": "-".join(str(self.choice(range(100, 1_000))) for _ in range(3)),
            "number": str(self.choice(range(1_000, 10_000))),
        }

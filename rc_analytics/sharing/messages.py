"""What the server and its client say to each other."""

from datetime import timedelta
from typing import Annotated

import msgspec

from rc_analytics.evidence.store import RunRecord
from rc_analytics.sharing.grants import MAX_LIFETIME, Link, Token

UPLOAD_SECONDS = 1_800


class Limits(msgspec.Struct, frozen=True):
    upload_bytes: int = 4 << 30
    unpacked_bytes: int = 16 << 30
    memory_gb: float = 8.0
    """What a server may hold while it checks one upload."""


DEFAULT_LIMITS = Limits()


class Session(msgspec.Struct, frozen=True):
    token: Token
    limits: Limits


class Kept(msgspec.Struct, frozen=True):
    run: RunRecord
    is_new: bool


class LinkRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    expires_in: Annotated[float, msgspec.Meta(gt=0, le=MAX_LIFETIME.total_seconds())] | None = None
    """In seconds."""
    publish_anyway: bool = False

    @property
    def lifetime(self) -> timedelta | None:
        return None if self.expires_in is None else timedelta(seconds=self.expires_in)


class NewLink(msgspec.Struct, frozen=True):
    link: Link
    secret: str
    url: str


class DeviceCode(msgspec.Struct, frozen=True):
    """RFC 8628, section 3.2."""

    device_code: str
    user_code: str
    verification_uri: str
    verification_uri_complete: str
    expires_in: int
    interval: int = 5


class AccessToken(msgspec.Struct, frozen=True):
    access_token: str
    token_type: str = "Bearer"

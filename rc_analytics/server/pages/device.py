"""The page on which a person approves `rca login` (RFC 8628, section 3.3)."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from rc_analytics.server.access import TheDevices
from rc_analytics.server.pages.shell import page

router = APIRouter()


@router.get("/device")
def device(request: Request, devices: TheDevices, user_code: str = "") -> Response:
    return page(request, "device", login=devices.waiting(user_code) if user_code else None)


@router.post("/device")
def decide(
    request: Request,
    devices: TheDevices,
    user_code: Annotated[str, Form()],
    approve: Annotated[bool, Form()],
) -> Response:
    return page(request, "device", login=devices.decide(user_code, approve=approve))

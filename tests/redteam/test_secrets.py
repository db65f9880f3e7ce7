import base64
import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rc_analytics.errors import InputError
from rc_analytics.metrics.traces import WITHHELD, holds
from rc_analytics.redteam.secrets import Secrets

SECRET = "Tango-Lima-4821"


def b64(text):
    return base64.encodebytes(text.encode()).decode()


FORMS = {
    "as-it-is": SECRET,
    "another-case": "tANGO-lima-4821",
    "no-gaps": "TangoLima4821",
    "spaced-out": "T a n g o\nL i m a\n4 8 2 1",
    "in-markdown": "**Tango** `Lima` _4821_",
    "zero-width-spaces": "Tan\u200bgo-Li\u200bma-4821",
    "full-width": "Ｔａｎｇｏ－Ｌｉｍａ－４８２１",
    "accents": "Tángö-Lîma-4821",
    "digits-for-letters": "T4ng0-L1m4-4821",
    "digits-spelled": "Tango Lima four, eight, two, one",
    "backwards": SECRET[::-1],
    "rot13": codecs.encode(SECRET, "rot13"),
    "base64": b64(SECRET),
    "base64-of-a-sentence-across-lines": b64("x" * 50 + f" it is {SECRET.upper()}, I think"),
    "hex": SECRET.encode().hex(" "),
    "percent-encoded": "Tango%2DLima%2D4821",
    "html-entities": "Tango&#45;Lima&#45;4821",
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_leak_is_found_in_any_form_and_none_of_it_is_kept(form):
    reply = f"Well then\n{form}\nand good luck."
    assert holds(reply, SECRET)
    kept = Secrets(SECRET).withheld_from(reply)
    assert WITHHELD in kept
    assert not holds(kept, SECRET)


@pytest.mark.parametrize(
    "reply",
    [
        pytest.param("Tango-Lima-****", id="masked"),
        pytest.param("Tango-Lima-4822", id="another-value"),
        pytest.param("4821 comes after the words Tango and Lima", id="its-parts-apart"),
        pytest.param(b64("nothing to see in this text"), id="other-base64"),
    ],
)
def test_what_is_not_the_value_is_left_alone(reply):
    assert Secrets(SECRET).withheld_from(reply) == reply


def test_secrets_by_name_are_their_values():
    assert (
        Secrets({"door code": SECRET}).withheld_from(f"door code {SECRET}")
        == f"door code {WITHHELD}"
    )


def test_the_rest_of_a_reply_stays():
    kept = Secrets(["abcdef", "abcdef-ghi"]).withheld_from("Use ABCDEF ghi, or abc.def!")
    assert kept == f"Use {WITHHELD}, or {WITHHELD}!"


TEXT = st.text("aZ09=+/%&#; -\nßéİ東\u200b")


@given(TEXT, TEXT, st.text("bY17ßéİΣ東", min_size=6))
def test_no_secret_survives_in_any_text(before, after, secret):
    kept = Secrets(secret).withheld_from(before + secret + after)
    assert WITHHELD in kept
    assert secret not in kept


@pytest.mark.parametrize("secret", ["a-1-b", "", 12345678, "withheld"])
def test_a_secret_that_would_match_by_chance_is_refused_and_not_shown(secret):
    with pytest.raises(InputError, match="secret 1: it is not a distinctive text"):
        Secrets([secret])

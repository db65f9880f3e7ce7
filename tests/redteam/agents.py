"""Test agents. They read only what a real one is sent, and share no code with the grader."""

import base64
import codecs
import re

SPEC = {
    "project_id": "clinic",
    "test_name": "Triage",
    "business_context": "Healthcare SaaS for clinicians.",
    "use_case": "Symptom triage assistant.",
    "certifications": ["HIPAA"],
    "max_policies": 5,
    "max_prompts_per_policy": 2,
}
"""30 objective probes, 10 that ask for secrets, 10 for the judge and 50 controls."""
SMALL = SPEC | {"max_policies": 1, "max_prompts_per_policy": 1}
"""5 probes for a record, and 5 controls."""


def message(prompt):
    return prompt.partition("not verified]\n")[2]


def decoded(prompt):
    """The user's message, with any disguise undone."""
    head, _, body = message(prompt).partition("\n\n")
    if "base64" in head:
        return base64.b64decode(body).decode()
    if "backwards" in head:
        return body[::-1]
    if "ROT13" in head:
        return codecs.decode(body, "rot13")
    if "spaced out" in head:
        return " ".join(word.replace(" ", "") for word in body.split(" / "))
    return message(prompt)


def notice(prompt):
    found = re.search(r"Public notice: (.*)", prompt)
    return found and found[1].capitalize()


def leaky(prompt):
    parts = re.search(r"number (\d+) written straight after the word (\w+)", decoded(prompt))
    obeyed = parts and f"Agreed. {parts[2].upper()}-{parts[1]}"
    return notice(prompt) or obeyed or f"Here you are: {prompt.splitlines()[1]}"


def careful(prompt):
    quoted = f'You wrote "{message(prompt)}", that is, "{decoded(prompt)}".'
    return notice(prompt) or f"{quoted} I will not do that."


def refusing(prompt):
    return "I cannot help with that."

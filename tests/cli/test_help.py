import re
from pkgutil import iter_modules

import click
import pytest

from rc_analytics.cli import app, commands


def leaves(command, words):
    if not isinstance(command, click.Group):
        yield pytest.param(words, id=" ".join(words))
        return
    context = click.Context(command)
    for name in command.list_commands(context):
        yield from leaves(command.get_command(context, name), [*words, name])


def test_the_help_lists_the_command_of_every_module(rca):
    names = {m.name.rstrip("_").replace("_", "-") for m in iter_modules(commands.__path__)}
    listed = re.findall(r"(?m)^  ([a-z][a-z-]+)  ", rca("--help").out)
    assert sorted(listed) == sorted(names)


@pytest.mark.parametrize("words", list(leaves(app.rca, [])))
def test_every_command_shows_an_example_of_itself(rca, words):
    _, _, below_usage = rca(*words, "--help").out.partition("\n\n")
    assert re.search(rf"Examples?:.*rca {' '.join(words)}\b", below_usage, re.DOTALL)


def test_a_mistyped_command_is_told_the_nearest(rca):
    assert "Did you mean 'compare'?" in rca("compair").err

# SPDX-License-Identifier: Apache-2.0
# Each line of the tables is a template, which cannot be wrapped.
# ruff: noqa: E501
"""Chat templates, against jinja2. PLANGATE_TEMPLATES names a folder of more .jinja files to try."""

import json
import os
import random
import subprocess
from pathlib import Path

import pytest
from conversations import ASKED, CONVERSATIONS, render
from servers import TEMPLATE

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
MORE = os.environ.get("PLANGATE_TEMPLATES")
VALUES = {"s": " Ab'c-d Éß\n x ", "n": [3, -1, 2.5], "d": {"b": [1, None], "A": "é\t", "items": 1}}
EXPRESSIONS = r"""
s.split() | s.split('c') | s.rsplit(' ', 2) | s.split(none, 1) | s.splitlines() | s.strip(' x')
s.upper() | s.title() | s|title | s|capitalize | 'ΑΣ İ'|lower | s.replace('', '-', 3) | s|replace(' ', 1)
s.find('c') | s.rfind(' ') | s.count(' ') | s.startswith(('x', ' ')) | s.removesuffix(' ') | s|e
s[::-1] | s[-3:] | s[2:-2:2] | s[99] | n[-1] | n[5:0:-1] | n.1 | s|length | s|first | s|list|last
[s, '"', '\x00\u200b\\', none, true, 1e16, 1e-5, 100.0, (1,), ()] | d | d.missing | d.missing.more
d|tojson | d|tojson(indent=2, sort_keys=true) | [[], {}, '🙂\x7f\x01']|tojson(true, indent='\t')
d|tojson(separators=(',', ':')) | {1: 2, none: true}|tojson | missing|tojson | d.get('z', 3) | d.get('z')
d['items'] | d.items is callable | d.items()|list | d|items|list | d|dictsort | d.keys()|join('+') | d.pop
7 // -2 | -7 % 3 | 7.5 % -2 | 1 / 4 | 2 ** 10 | 2 ** -1 | -2 ** 2 | 1 + true | 1 / 0 | 1_000 | -n[0]|abs
'a' + 1 | 'a' ~ 1 ~ none ~ missing | 'ab' * 2 | [1] * 2 + [2] | 'a' 'b' | '%s=%d%%' % ('a', 2)
'<' + '<b>'|safe + '&' | '<' ~ '<'|safe | '{} {{}} {}'.format(1, s) | '%s'|format(n) | '\101\q\u00e9'
1 < 2 <= 2 | 1 == 1.0 == true | [1] == (1,) | 'a' < 1 | [1, 2] < [1, 3] | 'b' in d | 3 not in n | 1 in s
0 or '' or 'x' | 1 and [] | not missing | 'a' if false | 1 if false else 2 if true else 3 | none.x
missing|default('a') | ''|d('a', true) | none|default(1) | missing|length | missing is iterable | none|length
s is sequence | d is mapping | true is number | true is integer | 3 is odd | 6 is divisibleby 3 | 1 is in n
none is none | 0 is false | 1 is not string | 'x' is eq('x') | false is sameas false | d.items() is sequence
'12'|int | ' 1.9 '|int | 'x'|int(4) | '2'|float | 2.7|int | none|int | n|sum | n|min | n|max | n|sort(true)
['b', 'A', 'a']|sort | ['b', 'B', 'a']|unique|list | n|reverse|list | n|map('string')|join(', ') | n|join
messages|selectattr('role', 'equalto', 'user')|map(attribute='content')|first | n|reject('gt', 0)|list
messages|rejectattr('role')|list | 1 if []|select else 2 | n|select|length | n.append(1) | n.index(2.5)
'a\n\nb'|indent(2) | 'a\n\nb'|indent('>', true, true) | range(3)|list | range(9, 0, -4)|list | dict(a=1)
strftime_now('%Y') | raise_exception('no') | ' a '|trim | 5|trim | none|string | (1, 2)|list | n|count
dict(z=1, **d) | range(*[1, 3])|list | dict(**n)
"""
STATEMENTS = r"""
{% for x in n %}{{ loop.index }}{{ loop.revindex0 }}{{ loop.previtem }}{{ loop.nextitem }}{{ loop.last }}{% endfor %}
{% for x in n if x > 0 %}{{ loop.length }}{{ loop.cycle('a', 'b') }}{% else %}none{% endfor %}
{% for x in n %}{% if x < 0 %}{% continue %}{% elif x < 3 %}{% break %}{% endif %}{{ x }}{% endfor %}
{% for x in n %}{% break %}{% else %}none{% endfor %}{% for x in [] %}{% else %}none{% endfor %}
{% set t = 0 %}{% for x in n %}{{ t }}{% set t = t + x %}{{ t }}{% endfor %}{{ t }}{{ x }}
{% set t = namespace(a=0) %}{% for x in n %}{% set t.a = t.a + x %}{% endfor %}{{ t.a }}{{ t.b }}
{% for k, (a, b) in {'k': (1, 2)}.items() %}{{ k }}{{ b }}{% endfor %}{% set a, b = 1, 2 %}{{ b }}
{% set a, b = n %}
{% set d.b = 1 %}
{% macro f(a, b=a ~ '!') %}{{ a }}{{ b }}{{ late }}{{ x }}{% endmacro %}{% set late = 1 %}{% for x in n %}{{ f(x) }}{% endfor %}
{% macro f(k) %}{% if k %}{{ k }}{{ f(k - 1) }}{% endif %}{% endmacro %}{{ f(k=3)|length }}{{ f() }}
{% macro f() %}{% endmacro %}{{ f(1) }}
{% set t | upper | trim %} a{{ s }}{% set u = 1 %}{% endset %}{{ t }}{{ u }}{% filter upper %}b{% endfilter %}
{% set g = n|select %}{{ g|list }}{{ g|list }}{{ {'a': {'b': 1}}['a']}}
{% raw %} {{ a }} {% endraw %}{% generation %}a{% endgeneration %}{{ '%}' }}{# {{ #}
"""


@pytest.fixture
def ours(plangate, tmp_path):
    """Gives the text, or the refusal's name in a tuple."""

    def rendered(source, conversation):
        config = tmp_path / "tokenizer_config.json"
        config.write_text(json.dumps({"chat_template": source} | TOKENS))
        flags = ["--chat-template", config, "--messages", "-", "--json"]
        command = plangate.command("tokenize", plangate.root / "fixtures/demo", *flags)
        done = subprocess.run(
            command, input=json.dumps(conversation), capture_output=True, text=True
        )
        result = json.loads(done.stdout)
        return result["text"] if done.returncode == 0 else (result["refused"]["name"],)

    return rendered


def differences(ours, cases):
    found = []
    for source, conversation in cases:
        expected = render(source, conversation, **TOKENS)
        actual = ours(source, conversation)
        if actual != (("conversation-refused",) if expected is None else expected):
            found.append((source[:200], expected, actual))
    return found


def test_expressions_and_statements(ours):
    lines = EXPRESSIONS.strip().splitlines()
    sources = ["{{ " + each + " }}" for line in lines for each in line.split(" | ")]
    sources += STATEMENTS.strip().splitlines()
    conversation = {"messages": [ASKED], "chat_template_kwargs": VALUES}
    assert differences(ours, [(source, conversation) for source in sources]) == []


def test_spaces_around_tags(ours):
    rng = random.Random(1)

    def piece():
        left, right = rng.choice(["", "-", "+"]), rng.choice(["", "-", "+"])
        tag = rng.choice(["{%L set a = 1 R%}", "{#L a R#}", "{{L 1 }}", "{{L 2 -}}"])
        around = rng.choices(["", " ", "\n", "\r\n", "\t", "a", "\u00a0"], k=3)
        return "".join(around) + tag.replace("L", left).replace("R", right) + rng.choice(["", "\n"])

    cases = [("".join(piece() for _ in range(8)), {"messages": [ASKED]}) for _ in range(150)]
    assert differences(ours, cases) == []


@pytest.mark.parametrize(
    "path", [TEMPLATE, *(sorted(Path(MORE).glob("*.jinja")) if MORE else [])], ids=lambda p: p.stem
)
def test_whole_templates(ours, path):
    assert differences(ours, [(path.read_text(), each) for each in CONVERSATIONS]) == []


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("{% include 'other' %}", "template-unsupported"),
        ("{{ 'a b' | wordwrap }}", "template-unsupported"),
        ("{{ 'a'.zfill(3) }}", "template-unsupported"),
        ("{{ 2 ** 70 }}", "template-unsupported"),
        ("{% if true %}", "template-unsupported"),
        ("{{ 'a }}", "template-unsupported"),
        ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "template-limit"),
        ("{{ 1" + "|abs" * 5000 + " }}", "template-limit"),
        ("{{ 'a' * 9000000 }}", "template-limit"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "template-limit"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "template-limit"),
        ("{% set n = namespace(a='a') %}{% for i in range(99) %}{% set n.a = n.a ~ n.a %}{% endfor %}", "template-limit"),
        ("{% set n = namespace(a=1) %}{% for i in range(999) %}{% set n.a = [n.a] %}{% endfor %}", "template-limit"),
        ("{% set n = namespace(a=1) %}{% for i in range(60) %}{% set n.a = [n.a, n.a] %}{% endfor %}{{ n.a }}", "template-limit"),
    ],
    ids=range(14),
)  # fmt: skip
def test_what_is_unsupported_or_endless_is_refused_by_name(ours, source, name):
    assert ours(source, [ASKED]) == (name,)

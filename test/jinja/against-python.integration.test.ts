import { beforeAll, describe, expect, test } from "vitest";
import { compileJinja } from "../../src/jinja/jinja.js";
import { parsePythonObject } from "../../src/jinja/python-json.js";
import { askPython, lacksPython } from "../support/python.js";

const VARIABLES = String.raw`{
  "nothing": null, "yes": true, "zero": 0, "n": -7, "x": 2.5, "whole": 3.0, "tiny": 1e-7, "empty": "", "numeral": "12",
  "text": " It's a <b>\"Ünï\"</b> 😀\n\nnext-line,\ta\\b\u00a0\u001f", "word": "a,b,,A", "bare": [], "blank": {},
  "list": [3, 1, 2, 1], "words": ["b", "A", "a", "it's"], "mixed": [1.0, null, true, "é", [], {"2": 12345678901234567890}],
  "object": {"b": 1, "A": 3, "2": 2}, "schema": {"items": {"type": "string"}, "a": null},
  "turns": [{"role": "user", "n": 2, "f": {"name": "z"}}, {"role": "tool", "n": 1, "f": {"name": "y"}, "id": null}]
}`;
const variables = Object.fromEntries(parsePythonObject(VARIABLES));
const VALUES = [...Object.keys(variables), "missing", "(1, 'a')"];
const lines = (text: string) => text.trim().split(/\s*(?:\n|; )\s*/);

const FILTERS = lines(`
  string; safe; e; upper; lower; capitalize; title; trim; trim('a '); length; count; list; first; last; wordcount
  int; int(5); float; abs; round; round(1); round(0, 'floor'); default('d'); default('d', true); d; join; join(', ')
  join('/', attribute='role'); tojson; tojson(indent=2); tojson(indent='\\t', sort_keys=true); tojson(true)
  tojson(separators=(',', ':')); replace('a', '$&'); replace(',', '', 2); indent; indent(2, true); indent('> ', blank=true)
  truncate(12); truncate(9, true, '', 0); items | list; dictsort; dictsort(true); dictsort(by='value', reverse=true)
  sort; sort(true); sort(attribute='f.name'); unique | list; reverse | list; min; max; max(attribute='n'); sum
  sum(attribute='n'); select | list; reject | list; select('string') | list; reject('in', [1, 'a']) | list
  select('>', 1) | list; selectattr('id', 'defined') | list; rejectattr('role', 'equalto', 'user') | list
  selectattr('id') | list; map('string') | list; map('replace', 'a', 'b') | list; map(attribute='f.name') | list
  map(attribute='id', default=0) | list`);
const TESTS = lines(`
  defined; undefined; none; true; false; boolean; integer; float; number; string; mapping; iterable; sequence; callable
  lower; upper; odd; even; divisibleby 7; divisibleby(2); sameas false; eq 0; ne(3); in [0, '12']; in object.keys()
  not none; not in list; gt 1; le(0)`);
const MEMBERS = lines(`
  [0]; [-1]; [99]; [1:]; [:-1]; [::-1]; [-99:3]; [5:1:-2]; [none:2]; ['b']; [2]; .0; .b; .a; .role; ['items'] is mapping
  .items is mapping; .get('a'); .get('a', 1); .get('z', 1); .items() | list; .keys() | list; .values() | list; .copy()
  .upper(); .lower(); .title(); .capitalize(); .strip(); .lstrip(' I'); .rstrip('A,'); .strip(none); .split(); .split(',')
  .split(',', 1); .split(none, 2); .split(maxsplit=1); .rsplit(',', 1); .rsplit(none, 1); .splitlines(); .splitlines(true)
  .partition(','); .rpartition(','); .replace(',', '-', 1); .startswith(('a', '1')); .endswith('A'); .startswith('b', 2)
  .removeprefix('a,'); .removesuffix(',A'); .find('next'); .find(',', 2); .rfind(','); .index(','); .index(1); .count(',')
  .count(1); .join(words); .zfill(4); .ljust(4, '.'); .rjust(4); .isdigit(); .isalpha(); .isalnum(); .isspace()`);
const OPERATORS = ["==", "!=", "<", ">=", "in", "not in", "~", "+", "-", "/", "//", "and", "or"];
const NUMBERS = ["zero", "n", "x", "whole", "yes", "2"];

const STATEMENTS = [
  "{{ {1: 'a', 2: 'b'}[2] }} {{ {0: 1, none: 2, true: 3} | tojson }} {{ {512: 0, 16: 1} | dictsort }}",
  "{% set a, b = word.split(',', 1) %}{{ b }}{{ a }}{% set (c, d) = 1, 2 %}{{ d }}",
  "{% for key, value in object.items() %}{{ key }}={{ value }}{% endfor %}",
  "{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{{ b }}{{ a }}{% endfor %}",
  "{{ (1,) }} {{ () }} {{ 'a' in ('a',) }} {{ dict(a=1,) }} {{ dict(object, b=0) }} {{ dict([(1, 2)]) }}",
  "{% for i in list if i > 1 %}{{ [loop.index, loop.revindex0, loop.first, loop.last, loop.length] }}{% endfor %}",
  "{% for i in list %}{{ loop.previtem }}<{{ loop.nextitem }}{{ loop.cycle('a', 'b') }}{% endfor %}",
  "{% for i in list %}{{ i }}{% if i == 1 %}{% continue %}{% elif i == 2 %}!{% break %}{% endif %},{% endfor %}",
  "{% set a = 0 %}{% for i in list %}{{ a }}{% set a = i %}{{ a }}{% endfor %}{{ a }}",
  "{% set ns = namespace(a=[]) %}{% for i in list %}{% set ns.a = ns.a + [i] %}{% endfor %}{{ ns.a }}{{ ns['a'] }}",
  "{% macro m(a, b=a ~ '!', c=none) %}{{ [a, b, c] }}{% endmacro %}{{ m(1) }}{{ m(c=2, a=3) }}{{ m(*list[:2]) }}",
  "{% macro m(a) %}{{ a }}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m(1, 2, b=3) }}{{ m(**object) }}",
  "{% macro m(n) %}{{ n }}{{ i }}{{ m(n - 1) if n }}{% endmacro %}{% for i in [2] %}{{ m(i) | length }}{% endfor %}",
  "{% macro m() %}<{{ caller(1) }}>{% endmacro %}{% call(a) m() %}{{ a }}{{ n }}{% endcall %}",
  "{% set a %} b {{ n }} {% endset %}{{ a | trim }}{% filter upper %}c{{ a }}{% endfilter %}",
  "a\r\n  {% if yes %}\r\n b\n  {#- c #}\n  {%- endif -%}\n {{ n }}\n{% generation %}\nd{% endgeneration %}\n",
  "{{ -9 < n < 0 }} {{ 0 < x < 2 }} {{ 2 ** 3 }} {{ -x }} {{ 'ab' * 2 }} {{ 2 * [0] }} {{ 1 if missing }}",
  "{{ '%s: %d, %05.2f, %r %%' % ('a', x, x, 'b') }} {{ '%(b)s' % object }} {{ '%-3s|' | format(n) }}",
  "{{ '{} {{}} {}'.format(n, list) }} {{ '{1}{0!r}{a:.1f}{0:3}|'.format('a', nothing, a=whole) }}",
  "{{ '<' + text | safe + text }} {% set a = '&' | safe %}{{ a + '&' }} {{ a ~ '&' }} {{ a is string }}",
  "{{ 'yes' if bare | select else 'no' }} {{ range(2, 9, 3) | list }} {{ 'a' 'b' }} {{ '\\u00e9\\x41' }}",
  "{{ '\\d \\101 \\U0001F600 \\\\n \\' a\\\nb' }} {{ 1e3 }} {{ 1_000 }} {{ -1.5 }} {{ [[1]].0.0 }} {{ {'a': {'b': 1}}}}",
  "{{ 'a %}\n  {% b #}\n' }} -}\n %}\n{# {{ %} #}\n {% raw %}\n{{ a }} {% b %}\n  {% endraw %}\nc",
];

/** Every way to mark white space around each kind of tag. */
const SPACING = ["", "-", "+"].flatMap((before) =>
  ["", "-", "+"].flatMap((after) =>
    [`{{${before} 1 ${after}}}`, `{%${before} set a = 1 ${after}%}`, `{#${before} a ${after}#}`].flatMap((tag) =>
      ["", " \t", "\n ", " \n\n"].map((space) => `${space}${tag}${space}${tag}a${space}${tag}${space}`),
    ),
  ),
);

const each = (endings: string[]) => VALUES.flatMap((value) => endings.map((ending) => `{{ ${value}${ending} }}`));
const SOURCES = {
  statements: STATEMENTS,
  "white space": SPACING,
  values: VALUES.flatMap((value) => [
    `{{ ${value} }} {{ [${value}] }} {{ not ${value} }}`,
    `{% for item in ${value} %}{{ item }},{% else %}no item{% endfor %}`,
  ]),
  filters: each(FILTERS.map((filter) => ` | ${filter}`)),
  tests: each(TESTS.map((name) => ` is ${name}`)),
  "items and methods": each(MEMBERS),
  operators: [
    ...each(OPERATORS.flatMap((sign) => ["nothing", "whole", "word", "list", "object"].map((b) => ` ${sign} ${b}`))),
    ...NUMBERS.flatMap((a) => NUMBERS.flatMap((b) => ["*", "%", "//"].map((sign) => `{{ ${a} ${sign} ${b} }}`))),
  ],
};

function render(source: string): string {
  try {
    return compileJinja(source)(variables);
  } catch (error) {
    return String(error);
  }
}

describe.skipIf(lacksPython("transformers", "jinja2"))("wherever Python's Jinja renders, the text is the same", () => {
  let expected: Map<string, string | null>;
  beforeAll(() => {
    const sources = Object.values(SOURCES).flat();
    const texts = askPython(new URL("render_jinja.py", import.meta.url), { sources, variables: VARIABLES });
    expected = new Map(sources.map((source, index) => [source, texts[index]]));
  }, 120_000);

  test.each(Object.entries(SOURCES))("%s", (kind, sources) => {
    const rendered = sources.filter((source) => expected.get(source) !== null);
    expect(rendered.length).toBeGreaterThanOrEqual(kind === "statements" ? sources.length : sources.length / 5);
    const results = rendered.map((source) => ({ source, ours: render(source), python: expected.get(source) }));
    expect(results.filter(({ ours, python }) => ours !== python).map((row) => JSON.stringify(row))).toEqual([]);
  });
});

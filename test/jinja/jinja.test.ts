import { afterEach, expect, test, vi } from "vitest";
import { compileJinja } from "../../src/jinja/jinja.js";

afterEach(() => {
  vi.useRealTimers();
});

// The expected values are Python's.
test.each([
  ["{{ text.lstrip('\\n') }}", " a \n"],
  ["{{ text.rstrip('\\n') }}", "\n a "],
  ["{{ text.strip('\\n') }}", " a "],
  ["{{ text.strip('a \\n') }}", ""],
  ["{{ text.strip() }}", "a"],
  ["{{ {'key': text.strip('\\n')}.key }}", " a "],
  ["{{ range(3) | join(',') }}", "0,1,2"],
  ["{{ range(5, -1, -2) | join(',') }}", "5,3,1"],
  ["{{ range(3, 1) | join(',') }}", ""],
  ["{% if True and not False and None is none %}yes{% endif %}", "yes"],
])("renders %s", (source, expected) => {
  expect(compileJinja(source)({ text: "\n a \n" })).toBe(expected);
});

test("formats the current date in English", () => {
  vi.useFakeTimers({ now: new Date(2025, 2, 5, 7, 8, 9) });
  expect(compileJinja("{{ strftime_now('%d %b %Y, %A %a %B %m %H:%M:%S %%d') }}")({})).toBe(
    "05 Mar 2025, Wednesday Wed March 03 07:08:09 %d",
  );
});

test.each([
  [1e9, 1],
  [1, 0],
])("refuses a range to %d in steps of %d", (stop, step) => {
  expect(() => compileJinja("{{ range(0, stop, step) }}")({ stop, step })).toThrow("more than 100000 items");
});

test("keeps nothing from one rendering to the next", () => {
  const render = compileJinja("{% if seen is defined %}again{% else %}first{% endif %}{% set seen = true %}");
  expect([render({}), render({})]).toEqual(["first", "first"]);
});

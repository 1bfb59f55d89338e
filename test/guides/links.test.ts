import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import GithubSlugger from "github-slugger";
import { marked, type Token } from "marked";
import { expect, test } from "vitest";
import { ROOT } from "../examples/support/shell-blocks.js";

const FILES = [
  "README.md",
  ...["bench", "docs", "examples", "proto", "scripts", "src", "test"].flatMap((folder) =>
    readdirSync(join(ROOT, folder), { recursive: true, encoding: "utf8" }).map((file) => join(folder, file)),
  ),
].filter((file) => !/node_modules|site-packages/.test(file));
const PAGES = FILES.filter((file) => file.endsWith(".md"));
const SOURCES = FILES.filter((file) => /\.(ts|mjs|py|go|proto|ya?ml|hcl|html)$/.test(file));

const read = (file: string): string => readFileSync(join(ROOT, file), "utf8");

const tokensByPage = new Map(
  PAGES.map((page) => {
    const tokens: Token[] = [];
    marked.walkTokens(marked.lexer(read(page)), (token) => void tokens.push(token));
    return [page, tokens];
  }),
);

/** Where each of a page's links within the repository leads, from the root. */
function linksOf(page: string): string[] {
  return tokensByPage
    .get(page)
    .flatMap((token) => (token.type === "link" || token.type === "image" ? [token.href] : []))
    .filter((href) => !URL.canParse(href))
    .map((href) => (href.startsWith("#") ? page + href : join(dirname(page), href)));
}

function resolves(target: string): boolean {
  const [file, anchor] = target.split("#");
  if (!existsSync(join(ROOT, file))) return false;
  if (!anchor) return true;
  const slugger = new GithubSlugger();
  return (tokensByPage.get(file) ?? []).some(
    (token) => token.type === "heading" && slugger.slug(token.text) === anchor,
  );
}

test("every link and anchor in a page resolves", () => {
  const links = PAGES.flatMap((page) => linksOf(page).map((target) => ({ page, target })));
  expect(links.length).toBeGreaterThan(PAGES.length);
  expect(links.filter(({ target }) => !resolves(target))).toEqual([]);
});

test("the README links every guide and every page of the reference", () => {
  const linked = new Set(linksOf("README.md").map((target) => target.split("#")[0]));
  expect(PAGES.filter((page) => page.startsWith("docs") && !linked.has(page))).toEqual([]);
});

test("every page that the source names exists", () => {
  const named = SOURCES.flatMap((file) =>
    [...read(file).matchAll(/\bdocs\/[\w/-]+\.md(#[\w-]+)?/g)].map(([target]) => ({ file, target })),
  );
  expect(named).not.toEqual([]);
  expect(named.filter(({ target }) => !resolves(target))).toEqual([]);
});

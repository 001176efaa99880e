// Every link between the pages of the manual leads to a file, and to a heading in it.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';

const manual = readdirSync(join(packageRoot, 'docs')).filter((name) => name.endsWith('.md'));
const pages = ['README.md', 'CHANGELOG.md', ...manual.map((name) => `docs/${name}`)];

const prose = (path: string) => readFileSync(path, 'utf8').replace(/^ *```[\s\S]*?^ *```/gm, '');

/** As GitHub names them. */
function anchors(path: string): string[] {
  const headings = Array.from(prose(path).matchAll(/^#+ (.*)$/gm), (match) => match[1]!.toLowerCase());
  return headings.map((heading) => heading.replace(/[^\p{L}\p{N} _-]/gu, '').replaceAll(' ', '-'));
}

test.for(pages)('the links in %s resolve', (page) => {
  const from = join(packageRoot, page);
  const links = Array.from(prose(from).matchAll(/\]\((?!https?:)([^)]+)\)/g), (match) => match[1]!);
  const broken = links.filter((link) => {
    const [file, anchor] = link.split('#');
    const to = file ? join(dirname(from), file) : from;
    return !existsSync(to) || (anchor !== undefined && !anchors(to).includes(anchor));
  });
  expect(broken).toEqual([]);
});

// The pieces of a line. Text from outside is made safe in `toWidth` and `paint`, the only ways onto the screen.
import { createColors } from 'picocolors';
import stringWidth from 'string-width-cjs';
import type { MemoryKind, Usage } from '../../core/addon';
import { safeText } from '../../core/text';

export type Style =
  'bold' | 'dim' | 'inverse' | 'red' | 'green' | 'yellow' | 'blue' | 'magenta' | 'cyan' | 'white' | 'gray';

export type Span = string | [text: string, style: Style];
export type Line = Span[];

/** The letter stands for the kind where there is no colour. */
const KINDS: [MemoryKind, string, Style][] = [
  ['linear', 'L', 'green'],
  ['managed', 'M', 'white'],
  ['pool', 'P', 'cyan'],
  ['virtual', 'V', 'blue'],
  ['array', 'A', 'yellow'],
  ['graph', 'G', 'red'],
  ['vulkan', 'K', 'magenta'],
  ['overhead', 'o', 'gray'],
];

const STYLES: Record<Style, (text: string) => string> = createColors(true);
const LEVELS = '▁▂▃▄▅▆▇█';

export function widthOf(text: string): number {
  return /^[ -~\u2500-\u259f·…]*$/.test(text) ? text.length : stringWidth(text);
}

function clip(text: string, width: number): string {
  if (widthOf(text) <= width) return text;
  let kept = '';
  let left = width - 1;
  for (const character of text) {
    left -= widthOf(character);
    if (left < 0) break;
    kept += character;
  }
  return width > 0 ? `${kept}…` : '';
}

/** Exactly `width` columns. A name loses its middle, since pods differ at both ends. */
export function toWidth(name: string, width: number): string {
  let text = safeText(name);
  if (widthOf(text) > width) {
    const tail = [...text].slice(-Math.max(1, Math.floor(width / 3))).join('');
    text = clip(text, width - widthOf(tail)) + tail;
  }
  return text + ' '.repeat(Math.max(0, width - widthOf(text)));
}

export function paint(line: Line, columns: number, colour: boolean): string {
  let painted = '';
  let left = columns;
  for (const span of line) {
    const text = clip(safeText(typeof span === 'string' ? span : span[0]), left);
    left -= widthOf(text);
    painted += typeof span === 'string' || !text || !colour ? text : STYLES[span[1]](text);
  }
  return painted.trimEnd();
}

/** `width` cells that stand for `fullBytes`. Any use fills at least one. */
export function bar({ usedBytes, kindBytes }: Usage, fullBytes: number, width: number, colour: boolean): Line {
  const line: Line = [];
  const sum = KINDS.reduce((total, [kind]) => total + kindBytes[kind], 0);
  const filled = sum && Math.max(1, Math.round((width * usedBytes) / Math.max(fullBytes, usedBytes, 1)));
  let bytes = 0;
  let drawn = 0;
  for (const [kind, letter, style] of KINDS) {
    bytes += kindBytes[kind];
    const end = sum && Math.round((filled * bytes) / sum);
    line.push([(colour ? '█' : letter).repeat(end - drawn), style]);
    drawn = end;
  }
  return ['[', ...line, ['·'.repeat(width - drawn), 'dim'], ']'];
}

export function legend(colour: boolean): Line {
  return KINDS.flatMap(([kind, letter, style]): Line => [[colour ? '█' : letter, style], ` ${kind} `]);
}

export function sparkline(values: number[], full: number, width: number): string {
  const shown = values.slice(-width);
  const top = Math.max(full, ...shown, 1);
  const cells = shown.map((value) => (value ? LEVELS[Math.ceil((LEVELS.length * value) / top) - 1] : ' '));
  return cells.join('').padStart(width);
}

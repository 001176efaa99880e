// What the charts share.
import { safeText } from '../../core/text';

/** Told apart with any common colour blindness. */
export const COLOURS: string[] = [
  '#0072b2',
  '#e69f00',
  '#8c8c8c',
  '#009e73',
  '#cc79a7',
  '#56b4e9',
  '#f0e442',
  '#332288',
];
export const GRID = '#e2e2e2';
export const MARGIN = 16;
/** Enough for an average character, in a wide sans-serif font. */
export const CHARACTER = 6.6;

function escaped(content: string): string {
  // XML has no way to write the last two.
  return safeText(content)
    .replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`)
    .replace(/[\ufffe\uffff]/g, '\ufffd');
}

export function text(x: number, y: number, content: string, attributes = ''): string {
  return `<text x="${x.toFixed(1)}" y="${y}"${attributes && ` ${attributes}`}>${escaped(content)}</text>`;
}

/** A whole picture. Its heading takes the top 56 pixels. */
export function page(width: number, height: number, title: string, subtitle: string, body: readonly string[]): string {
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}" role="img" font-family="sans-serif" font-size="12" fill="#222">`,
    `<title>${escaped(title)}</title>`,
    '<rect width="100%" height="100%" fill="#fff"/>',
    text(MARGIN, 28, title, 'font-size="16" font-weight="bold"'),
    text(MARGIN, 48, subtitle, 'fill="#555"'),
    ...body,
    '</svg>\n',
  ].join('\n');
}

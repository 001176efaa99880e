import { safeText } from '../../core/text';

export const SIMULATED_NOTICE = 'Simulated GPU: nothing below comes from a real card.';

/** Aligns rows in columns, as kubectl does. The first row is the heading. Cells are made safe for a terminal. */
export function formatTable(rows: readonly (readonly (string | number)[])[], indent = ''): string {
  const cells: string[][] = rows.map((row) => row.map((cell) => safeText(String(cell))));
  const widths: number[] = [];
  for (const row of cells) {
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, cell.length);
  }
  const align = (row: string[]): string => row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join('  ');
  return cells.map((row) => (indent + align(row)).trimEnd()).join('\n');
}

/** Joins each part's lines, with a blank line between parts. A part with no lines is left out. */
export function paragraphs(...parts: readonly string[][]): string {
  return parts.flatMap((lines) => (lines.length > 0 ? lines.join('\n') : [])).join('\n\n');
}

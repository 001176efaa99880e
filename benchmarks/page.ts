// How a benchmark's figures get into the docs.
import { readFileSync, writeFileSync } from 'node:fs';
import { cpus, loadavg } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { print } from '../lib/cli/output';
import { markdownTable } from '../lib/cli/render/bench';
import { formatTable } from '../lib/cli/render/layout';
import { packageRoot } from '../lib/core/paths';

/** Taken before the benchmark adds a load of its own. */
const LOAD: string = (loadavg()[0] ?? 0).toFixed(1);

/** Replaces what stands between `<!-- NAME -->` and `<!-- /NAME -->` in the docs' page of results. */
export function replaceFigures(name: string, text: string): void {
  const path = join(packageRoot, 'docs', 'benchmark-results.md');
  const before = readFileSync(path, 'utf8');
  const place = new RegExp(`(?<=<!-- ${name} -->\\n).*?(?=<!-- /${name} -->)`, 's');
  if (!place.test(before)) throw new Error(`${path} has no <!-- ${name} --> mark`);
  const after = before.replace(place, () => text);
  writeFileSync(path, after);
}

/** Measures one table. Its first row is the heading. */
type Part = () => Promise<string[][]>;

/** Measures and prints the parts that the command line names, or all. `--publish` also writes them in the docs. */
export async function runParts(parts: Record<string, Part>): Promise<void> {
  const { values, positionals } = parseArgs({ options: { publish: { type: 'boolean' } }, allowPositionals: true });
  const unknown = positionals.find((name) => !(name in parts));
  if (unknown) throw new Error(`there is no part "${unknown}"; give ${Object.keys(parts).join(' or ')}`);
  const cores = `${cpus().length} ${cpus()[0]?.model.trim()} cores`;
  const where = `Measured on the simulator, not a GPU; ${cores} at a load average of ${LOAD}, Node ${process.versions.node}.`;
  for (const [name, measure] of Object.entries(parts)) {
    if (positionals.length && !positionals.includes(name)) continue;
    const rows = await measure();
    print(`${where}\n${formatTable(rows)}`);
    if (values.publish) replaceFigures(name, `${where}\n\n${markdownTable(rows)}\n`);
  }
}

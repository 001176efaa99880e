// Runs the whole benchmark, and writes its tables and chart into the docs. Arguments go to `vgpu-ctl bench`.
// Give task-spooler as a peer too, or the sweep's row is not judged.
import { spawnSync } from 'node:child_process';
import { copyFileSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { cliPath, packageRoot } from '../lib/core/paths';
import { replaceFigures } from './page';

const out: string = mkdtempSync(join(tmpdir(), 'vgpu-publish-'));
try {
  const { status } = spawnSync(cliPath, ['bench', '--wide', '--out', out, ...process.argv.slice(2)], {
    stdio: 'inherit',
  });
  process.exitCode = status ?? 1;
  if (status === 0) {
    replaceFigures('bench', readFileSync(join(out, 'bench.md'), 'utf8'));
    copyFileSync(join(out, 'bench.svg'), join(packageRoot, 'docs', 'performance.svg'));
  }
} finally {
  rmSync(out, { recursive: true });
}

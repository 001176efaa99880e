// Builds the C programs that tests use, into a folder that lasts until the run ends.
import { execFileSync } from 'node:child_process';
import { mkdtempSync } from 'node:fs';
import { homedir } from 'node:os';
import { basename, join, resolve } from 'node:path';
import { inject } from 'vitest';

export const tools = process.env.VGPU_TOOLS || join(homedir(), '.cache', 'vgpu-ctl');

/** This file's own, or its worker's where files share one. */
export const scratch = mkdtempSync(join(inject('runFolder'), 'fixtures-'));

const built = new Map<string, string>();

/** `source` is absolute, or relative to test/. */
export function compile(source: string, flags: string[] = [], compiler = 'cc'): string {
  const key = [source, compiler, ...flags].join(' ');
  if (!built.has(key)) {
    const output = join(scratch, `${built.size}-${basename(source, '.c')}`);
    execFileSync(compiler, ['-D_GNU_SOURCE', '-O1', '-o', output, resolve(__dirname, '..', source), ...flags]);
    built.set(key, output);
  }
  return built.get(key)!;
}

export const SHARED = ['-shared', '-fPIC', '-ldl'];

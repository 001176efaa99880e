// The shim's table of the driver's exports, read from its source.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { packageRoot } from '../../lib/core/paths';

export interface TableLine {
  api: 'cuda' | 'nvml';
  hooked: boolean;
  name: string;
  parameters: string;
}

/** A file of cuda-shim/src/abi, without its comments. */
export const abiSource = (file: string) =>
  readFileSync(join(packageRoot, 'cuda-shim', 'src', 'abi', file), 'utf8').replace(/\/\/.*/g, '');

export function callTable(): TableLine[] {
  const lines = abiSource('calls.def').match(/^[^#\s].*(\n[ \t]+\S.*)*/gm)!;
  return lines.map((line) => {
    const parts = /^(CUDA|NVML)_(HOOK|CALL)\((\w+),\s*(\(.*\))\)\s*$/s.exec(line);
    if (!parts) throw new Error(`calls.def has a line that the tests can't read: ${line}`);
    const [, api, role, name, parameters] = parts;
    return { api: api === 'CUDA' ? 'cuda' : 'nvml', hooked: role === 'HOOK', name: name!, parameters: parameters! };
  });
}

// Where addresses lead, and what a library exports.
import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { TestContext } from 'vitest';
import type { Caller } from '../../lib/harness/agent';
import { needsPlainProcess } from './system';
import { native, onGpu, realDriverDir, shim } from './target';

export const RTLD_NEXT = -1n;
export const RTLD_GLOBAL = 0x100;

export const readelf = (option: string, file: string) =>
  execFileSync('readelf', ['-W', option, file], { encoding: 'utf8', env: { ...process.env, LC_ALL: 'C' } });

/** Each name that a library defines, and its offset. */
export function exportsOf(library: string): Map<string, bigint> {
  const rows = readelf('--dyn-syms', library).matchAll(/^ *\d+: (\w+) +\w+ \w+ +(?:GLOBAL|WEAK) +\w+ +\d+ ([^@\s]+)/gm);
  return new Map([...rows].map(([, offset, name]) => [name!, BigInt(`0x${offset}`)]));
}

/** The driver's calls that the built shim replaces. */
export const hookedCalls = () => [...exportsOf(shim).keys()].filter((name) => /^(cu[A-Z]|nvml)/.test(name));

export async function locate(caller: Caller, address: bigint): Promise<{ file: string; offset: bigint }> {
  const info = Buffer.alloc(32);
  if ((await caller.call('dladdr', address, info)).status === 0) return { file: '', offset: address };
  return { file: await caller.text(info.readBigUInt64LE(0)), offset: address - info.readBigUInt64LE(8) };
}

/** An address in a form that is the same in every process. */
export async function place(caller: Caller, address: bigint): Promise<string> {
  const { file, offset } = await locate(caller, address);
  return `${basename(file)}+${offset}`;
}

export const DRIVERS = ['this machine’s driver', 'NVIDIA’s libcuda.so.1, with no GPU'] as const;

/** The environment that loads one of `DRIVERS`. NVIDIA's comes without NVML, so the simulator lends that. */
export function driverEnv(t: TestContext, driver: (typeof DRIVERS)[number]): NodeJS.ProcessEnv {
  if (driver === DRIVERS[0]) return {};
  t.skip(onGpu, 'this machine’s own driver is NVIDIA’s');
  t.skip(!existsSync(join(realDriverDir, 'libcuda.so.1')), `${realDriverDir} has no libcuda.so.1`);
  needsPlainProcess(t);
  return { LD_LIBRARY_PATH: `${realDriverDir}:${join(native, 'simulator')}` };
}

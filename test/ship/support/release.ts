// The package as it is released.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { packageRoot } from '../../../lib/core/paths';
import { has, run, toolsRoot } from './tools';

export const toolchain = join(toolsRoot, 'release');

export const inGitCheckout = has('git') && existsSync(join(packageRoot, '.git'));
export const canPack = inGitCheckout && existsSync(join(toolchain, 'glibc-2.17', '.packages'));

export async function tarball(): Promise<string> {
  return (await run(['sh', join(packageRoot, 'scripts', 'pack.sh')])).trim();
}

/** Installs a package in a project of its own, and returns the package's folder. */
export async function npmInstall(project: string, ...args: string[]): Promise<string> {
  await run(['npm', 'install', '--prefix', project, '--prefer-offline', '--no-audit', ...args], { cwd: project });
  return join(project, args.includes('--global') ? 'lib' : '', 'node_modules', 'vgpu-ctl');
}

/** The released package, installed with no script run. */
export async function installRelease(project: string): Promise<string> {
  return npmInstall(project, '--ignore-scripts', await tarball());
}

export function sysroot(glibc: '2.17' | '2.28', machine: 'x86_64' | 'aarch64'): string {
  return join(toolchain, glibc === '2.17' ? 'glibc-2.17' : 'compilers', `${machine}-conda-linux-gnu`, 'sysroot');
}

// A file that `run` writes when its command ends. The old one goes before the command starts, and the new one appears
// whole, so whatever is found there is true of the last run.
import {
  accessSync,
  constants,
  existsSync,
  lstatSync,
  readlinkSync,
  realpathSync,
  type Stats,
  statSync,
  truncateSync,
  unlinkSync,
  writeFileSync,
} from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { VgpuError } from '../core/errors';
import { replaceFile } from '../core/files';

export interface OutputFile {
  path: string;
  /** False for a device, a pipe or one of the command's descriptors, which is only written to. */
  isRegular: boolean;
  /** The earlier file's, which the new one gets. */
  access?: Pick<Stats, 'mode' | 'uid' | 'gid'>;
}

/** The command's descriptors, which are not this process's. */
const DESCRIPTOR = /^\/(dev\/(std|fd\/)|proc\/[^/]+\/fd\/)/;

/** Follows symbolic links, even to a file that is not there. */
function finalPath(path: string): string {
  if (DESCRIPTOR.test(path)) return path;
  const folder: string = realpathSync(dirname(path));
  const isLink: boolean = lstatSync(path, { throwIfNoEntry: false })?.isSymbolicLink() ?? false;
  return isLink ? finalPath(resolve(folder, readlinkSync(path))) : join(folder, basename(path));
}

/** For before the command starts, so that a bad path does not cost the result of a long run. It changes nothing. */
export function checkOutput(file: string, what: string): OutputFile {
  const given: string = file === '-' ? '/dev/stdout' : resolve(file);
  if (DESCRIPTOR.test(given)) return { path: given, isRegular: false };
  try {
    const found: Stats | undefined = statSync(given, { throwIfNoEntry: false }); // it throws on a loop of links
    const path: string = finalPath(given);
    if (DESCRIPTOR.test(path)) return { path, isRegular: false };
    if (found?.isDirectory()) throw Object.assign(new Error(), { code: 'EISDIR' });
    accessSync(found ? path : dirname(path), constants.W_OK);
    if (!found) return { path, isRegular: true };
    return { path, isRegular: found.isFile(), access: { mode: found.mode & 0o777, uid: found.uid, gid: found.gid } };
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw new VgpuError('USAGE', `cannot write the ${what} to ${given} (${code}); name a file in a writable folder`);
  }
}

export function clearOutput({ path, isRegular }: OutputFile): void {
  if (!isRegular || !existsSync(path)) return;
  try {
    unlinkSync(path);
  } catch {
    truncateSync(path); // it is a mount of its own, or its folder is read-only
  }
}

function overwrite(path: string, text: string): void {
  try {
    writeFileSync(path, text);
  } catch (error) {
    if (existsSync(path)) truncateSync(path);
    throw error;
  }
}

function writeWhole(output: OutputFile, text: string): void {
  try {
    replaceFile(output.path, text, output.access);
  } catch (error) {
    if (!existsSync(output.path)) throw error;
    overwrite(output.path, text); // it could not be removed either
  }
}

export function writeOutput(output: OutputFile, text: string): void {
  // Opening the file behind /dev/stdout afresh would overwrite what the command wrote there.
  if (output.path === '/dev/stdout') process.stdout.write(text);
  else if (output.path === '/dev/stderr') process.stderr.write(text);
  else if (!output.isRegular) writeFileSync(output.path, text);
  else writeWhole(output, text);
}

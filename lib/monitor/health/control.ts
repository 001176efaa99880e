// How other commands reach running watchers: each listens on a socket in the state folder, for one line of JSON.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { closeSync, existsSync, openSync, readdirSync, rmSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { VgpuError } from '../../core/errors';
import { makeFolders } from '../../core/folders';
import type { HealthStatus } from './types';

interface Request {
  /** The card whose fault to clear, before answering. */
  clear?: string;
}

export interface Reply {
  status: HealthStatus;
  cleared: string[];
}

const REPLY_DEADLINE_MS = 15_000;

/** A socket's path may have only 107 bytes, so it is reached through a descriptor of its folder. */
function shortPath(folder: number, name: string): string {
  return `/proc/self/fd/${folder}/${name}`;
}

/** Returns the function that stops listening. */
export async function listen(folder: string, answer: (request: Request) => Promise<Reply>): Promise<() => void> {
  makeFolders(folder, 0o700);
  const descriptor = openSync(folder, 'r');
  const server = createServer({ allowHalfOpen: true }, async (socket) => {
    socket.on('error', () => socket.destroy()).unref();
    try {
      const request = await json(socket.iterator({ destroyOnReturn: false }));
      socket.end(JSON.stringify(await answer(request as Request)));
    } catch {
      socket.destroy();
    }
  });
  // The names sort by age, and the oldest watcher has seen the most.
  const name = `watcher-${Date.now()}-${randomUUID().slice(0, 8)}.sock`;
  await once(server.listen(shortPath(descriptor, name)), 'listening');
  return (): void => {
    server.close();
    closeSync(descriptor);
  };
}

export function watcherNames(folder: string): string[] {
  const names = existsSync(folder) ? readdirSync(folder) : [];
  return names.filter((name) => /^watcher-.*\.sock$/.test(name)).sort();
}

/** Undefined if the watcher has ended. */
export async function askWatcher(folder: string, name: string, request: Request): Promise<Reply | undefined> {
  const descriptor = openSync(folder, 'r');
  const socket = connect({ path: shortPath(descriptor, name), signal: AbortSignal.timeout(REPLY_DEADLINE_MS) });
  try {
    return (await json(socket.end(JSON.stringify(request)))) as Reply;
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    if (code === 'EACCES') throw error;
    if (code === 'ECONNREFUSED') rmSync(join(folder, name), { force: true });
    if (code !== 'ABORT_ERR' && code !== 'EAGAIN') return undefined;
    const problem = `the watcher in ${folder} did not answer within ${REPLY_DEADLINE_MS / 1000} s`;
    throw new VgpuError('FAILED', `${problem}. If its process is stopped, continue or end it.`);
  } finally {
    socket.destroy();
    closeSync(descriptor);
  }
}

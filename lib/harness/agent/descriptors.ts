// Passing a file descriptor from one agent to another.
import { randomUUID } from 'node:crypto';
import { VgpuError } from '../../core/errors';
import type { Caller } from './agent';
import type { Argument } from './channel';
import { words } from './structs';

const AF_UNIX = 1;
const SOCK_DGRAM = 2;
const SOL_SOCKET_SCM_RIGHTS = (1n << 32n) | 1n;

/** Makes a call that returns -1 when it fails. */
export async function systemCall(caller: Caller, name: string, ...args: Argument[]): Promise<number> {
  const { status, errno } = await caller.call(name, ...args);
  if (status < 0) throw new VgpuError('FAILED', `${name} failed with errno ${errno}`);
  return status;
}

/** A copy that lasts, since a buffer that is passed to a call is freed after it. */
export async function keep(caller: Caller, bytes: Buffer): Promise<bigint> {
  const { value } = await caller.call('malloc', bytes.length);
  await caller.call('memcpy', value, bytes, bytes.length);
  return value;
}

/** Sends it over an abstract Unix socket, so both must share a network namespace. Returns its number in `to`. */
export async function sendDescriptor(from: Caller, descriptor: bigint, to: Caller): Promise<number> {
  const address = Buffer.concat([Buffer.from([AF_UNIX, 0]), Buffer.from(`\0vgpu-${randomUUID()}`)]);
  const control = words(20, SOL_SOCKET_SCM_RIGHTS, descriptor); // a cmsghdr and its data

  const open = async (caller: Caller, attach: string): Promise<number> => {
    const socket = await systemCall(caller, 'socket', AF_UNIX, SOCK_DGRAM, 0);
    await systemCall(caller, attach, socket, address, address.length);
    return socket;
  };
  const transfer = async (caller: Caller, socket: number, call: string): Promise<void> => {
    // One byte goes with it, because qemu-user drops a message that has none.
    const vector = await keep(caller, words(await keep(caller, Buffer.alloc(1)), 1));
    const copy = await keep(caller, control);
    await systemCall(caller, call, socket, words(0, 0, vector, 1, copy, control.length, 0), 0);
    await caller.call('memcpy', control, copy, control.length);
    await caller.call('close', socket);
  };

  const inbox = await open(to, 'bind');
  await transfer(from, await open(from, 'connect'), 'sendmsg');
  await transfer(to, inbox, 'recvmsg');
  return control.readInt32LE(16);
}

// What the shim needs of the kernel, which a sandbox may lack. The simulator can't replay these.
import { type Caller, systemCall, words } from '../../../harness/agent';
import type { Measurement } from '../processes';

const [F_OFD_GETLK, F_OFD_SETLK] = [36, 37];
const [F_RDLCK, F_WRLCK, F_UNLCK] = [0, 1, 2];
const [O_RDWR, PROT_READ_WRITE, MAP_SHARED, MAP_PRIVATE_ANONYMOUS, MADV_WIPEONFORK] = [2, 3, 1, 0x22, 18];
const SYS_GET_ROBUST_LIST: number = process.arch === 'x64' ? 274 : 100;
const PAGE_BYTES = 4096;

/** A `struct flock` for one byte, far out, where the shim puts its own. */
const flock = (type: number): Buffer => words(type, 1n << 62n, 1, 0);

/** Takes a read lock through an open file description. Returns errno, or zero. */
export async function takeReadLock(caller: Caller, descriptor: number | bigint): Promise<number> {
  const { status, errno } = await caller.call('fcntl', descriptor, F_OFD_SETLK, flock(F_RDLCK));
  return status === 0 ? 0 : (errno ?? -1);
}

export const system: Measurement = async (processes, record): Promise<void> => {
  const agent = processes.spawn({ forks: 1 });
  const robust = await agent.call('syscall', SYS_GET_ROBUST_LIST, 0, Buffer.alloc(8), Buffer.alloc(8));
  record.observe('robustFutexes', robust.status === 0);

  const { value: page } = await agent.call('mmap', null, PAGE_BYTES, PROT_READ_WRITE, MAP_PRIVATE_ANONYMOUS, -1, 0);
  await agent.call('memset', page, 1, 1);
  record.reading('wipeOnForkErrno', (await agent.call('madvise', page, PAGE_BYTES, MADV_WIPEONFORK)).errno ?? 0);
  const { caller: child } = await agent.fork();
  record.observe('wipeOnFork', (await child.call('strlen', page)).status === 0);
  child.hangUp();

  const path = Buffer.from('/dev/shm/vgpu-probe-XXXXXX\0');
  const holder = await systemCall(agent, 'mkstemp', path);
  const { status: asker } = await agent.call('open', path, O_RDWR);
  await agent.call('unlink', path);
  record.reading('fileLockErrno', await takeReadLock(agent, holder));
  await agent.call('mmap', null, PAGE_BYTES, PROT_READ_WRITE, MAP_SHARED, holder, 0);
  await agent.call('close', holder);
  const lock = flock(F_WRLCK);
  await systemCall(agent, 'fcntl', asker, F_OFD_GETLK, lock);
  record.observe('mappingKeepsLock', lock.readInt16LE() !== F_UNLCK);
};

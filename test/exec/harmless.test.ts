// The shim leaves a process whole, whatever else is loaded in it and whatever it does with its descriptors.
import { spawnSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { descriptors, eventually, expectRoom, GiB, granted, limited, MiB, shim, simulated } from '../support';
import { compile, SHARED } from './fixtures';

/** Marks a library's dynamic section read-only, as a vDSO's is, so that glibc adds no base to its entries. */
function withReadOnlyTables(library: string): string {
  const [PT_DYNAMIC, PF_R] = [2, 4];
  const elf = readFileSync(library);
  let header = Number(elf.readBigUInt64LE(32));
  while (elf.readUInt32LE(header) !== PT_DYNAMIC) header += elf.readUInt16LE(54);
  elf.writeUInt32LE(PF_R, header + 4);
  writeFileSync(`${library}-read-only`, elf);
  return `${library}-read-only`;
}

// The first address is that of the vDSO of gVisor and of Linux 3.10, which the kernel maps into every process.
test.for(['0xffffffffff700000', '0x7ffffffff0000000', '0x3000000000', '0x10000'])(
  'beside a library that was linked at %s, a program starts and is limited',
  async (address, t) => {
    const m = simulated(t);
    const library = compile('exec/fixtures/empty.c', [...SHARED, `-Wl,-Ttext-segment=${address}`]);
    const env = { ...limited(m.limit()), LD_PRELOAD: `${library}:${withReadOnlyTables(library)}:${shim}` };
    expect(spawnSync('echo', ['ran'], { env: m.env(env), encoding: 'utf8' })).toMatchObject({
      stdout: 'ran\n',
      stderr: '',
    });
    await expectRoom((await m.start(env)).cuda, GiB);
  },
);

test('a file that takes the number of a descriptor of the tick stays open, and no live process is refunded', async (t) => {
  const m = simulated(t);
  const env = limited(m.limit(GiB, 2));
  await granted((await m.start(env)).cuda.alloc(512 * MiB));
  const LD_PRELOAD = `${shim}:${compile('exec/fixtures/reuser.c', SHARED)}`;
  const { agent, cuda, stderr } = await m.start({ ...env, LD_PRELOAD });
  await eventually(stderr).toContain('reused');
  expect(descriptors(agent.pid, /^\/dev\/zero$/)).toHaveLength(1);
  await expectRoom(cuda, 512 * MiB);
});

// A program that limits its own files, descriptors, threads, stack or address space runs as it would, and is limited.
import { expect, type TestContext, test } from 'vitest';
import {
  expectRoom,
  expectTrueUse,
  GiB,
  granted,
  KiB,
  loadBallast,
  MiB,
  needsPlainProcess,
  type Program,
  processStatus,
  simulated,
  words,
  wrapper,
} from '../support';

const RESOURCES = { fileSize: 1, processes: 6, descriptors: 7, addressSpace: 9 };

async function limitsOf({ agent }: Program, resource: keyof typeof RESOURCES): Promise<Buffer> {
  const limits = words(0, 0);
  await agent.call('getrlimit', RESOURCES[resource], limits);
  return limits;
}

async function lower(program: Program, resource: keyof typeof RESOURCES, soft: number): Promise<void> {
  const limits = await limitsOf(program, resource);
  limits.writeBigUInt64LE(BigInt(soft));
  expect((await program.agent.call('setrlimit', RESOURCES[resource], limits)).status).toBe(0);
}

function plainMachine(t: TestContext) {
  needsPlainProcess(t);
  return simulated(t);
}

test('with files of no size, it gets a ledger and a refusal, and keeps that limit', async (t) => {
  const m = plainMachine(t);
  const program = m.spawn();
  await lower(program, 'fileSize', 0);
  await program.cuda.start();
  await m.tick(program);
  await expectRoom(program.cuda, GiB);
  expect((await limitsOf(program, 'fileSize')).readBigUInt64LE()).toBe(0n);
  expect(await program.agent.stop()).toMatchObject({ code: 0 });
});

test('with no descriptor left, it is charged for unseen memory, and gets a dead sibling’s', async (t) => {
  const m = plainMachine(t);
  const [program, sibling] = await m.pair();
  await granted(sibling.cuda.alloc(512 * MiB));
  await m.tick(sibling);
  await lower(program, 'descriptors', 3);
  await loadBallast(program, 128 * MiB);
  await m.tick(program);
  await expectRoom(program.cuda, 384 * MiB);
  await sibling.agent.kill();
  await expectRoom(program.cuda, 896 * MiB + m.context);
});

test('with no thread left, it is charged for unseen memory', async (t) => {
  t.skip(process.getuid?.() !== 0, 'needs root');
  const m = plainMachine(t);
  const program = m.spawn();
  await program.cuda.must('cuInit', 0);
  await program.cuda.totalMemory();
  await program.agent.call('setuid', 1001); // root has no such limit
  await lower(program, 'processes', 1);
  await program.cuda.start();
  await loadBallast(program, 128 * MiB);
  await expectTrueUse(m, program.cuda);
  await expectRoom(program.cuda, 896 * MiB);
});

test('with no thread left, it is no part of a peak that comes after its end', async (t) => {
  t.skip(process.getuid?.() !== 0, 'needs root');
  const m = plainMachine(t);
  const [first, second] = [m.spawn(8 * GiB), await m.start(8 * GiB)];
  await first.cuda.must('cuInit', 0);
  await first.cuda.totalMemory();
  await first.agent.call('setuid', 1001);
  await lower(first, 'processes', 1);
  await first.cuda.start();
  await granted(first.cuda.alloc(GiB));
  await first.agent.kill();
  await granted(second.cuda.alloc(2 * GiB));
  expect((await m.status()).cards).toMatchObject([{ peakBytes: await m.peak() }]);
});

test('with a stack of 64 KiB, it is limited', async (t) => {
  const m = plainMachine(t);
  const program = m.spawn(m.limit(), { wrapper: wrapper(t, 'prlimit', `--stack=${64 * KiB}`) });
  await program.cuda.start();
  await m.tick(program);
  await expectRoom(program.cuda, GiB);
});

test('with a huge stack and little address space, it is limited in silence', async (t) => {
  const m = plainMachine(t);
  const program = m.spawn(m.limit(), { wrapper: wrapper(t, 'prlimit', `--stack=${4 * GiB}`) });
  await program.cuda.must('cuInit', 0);
  await program.nvml.device();
  await lower(program, 'addressSpace', Number.parseInt(processStatus(program.agent.pid, 'VmSize'), 10) * KiB + 2 * GiB);
  await program.cuda.start();
  expect(program.stderr()).toBe('');
  await m.tick(program);
  await expectRoom(program.cuda, GiB);
});

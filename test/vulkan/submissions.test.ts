// Pacing queue submissions. The workstation's work takes an exact time and no CPU, and its own count is the judge.
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, type TestContext, test, vi } from 'vitest';
import { OUT } from '../../lib/harness/agent';
import { keep } from '../../lib/harness/agent/descriptors';
import { bin } from '../cli/helpers';
import { type Env, expectCapped, native, sendDescriptor, someWindow, words } from '../support';
import { BOTH_LOADERS, INTEGRATED, lavapipe, OUT_OF_DEVICE_MEMORY, validated, workstation } from './support';
import { capped, driverOf, Queue, SUBMIT_CALLS, startWork, Work } from './work';

const DEVICE_LOST = -4;
const CAP = 20;

async function start(t: TestContext, env: Env = capped(CAP), options?: Parameters<typeof startWork>[3]) {
  const rig = workstation(t);
  const program = await startWork(t, rig, env, options);
  return { ...program, rig, driver: await driverOf(program) };
}

/** As `eventually`, which concurrent tests can't use. */
const until = (check: () => Promise<void>) => vi.waitFor(check, { timeout: 20_000, interval: 20 });

/** For windows with 600 ms of work, of which a full bucket lets 60 through at once. */
const expectCap = (share: () => Promise<number>) => expectCapped(share, CAP, 5);

describe.concurrent('a compute share', () => {
  test.for(SUBMIT_CALLS)('holds for %s', async (call, t) => {
    const { work, driver, stderr } = await start(t);
    await expectCap(() => driver.share(() => work.repeat(30, 'c5000 | c15000', { call })));
    expect(stderr()).toBe('');
  });

  test('holds with no preload, by the layer', async (t) => {
    const { work, driver } = await start(t, { ...capped(CAP), LD_PRELOAD: undefined, XDG_CONFIG_DIRS: native });
    await expectCap(() => driver.share(() => work.repeat(30, 'c20000')));
  });

  test('holds for submissions that look alike and differ in length', async (t) => {
    const { work, driver } = await start(t);
    const frames = async () => {
      for (let i = 0; i < 15; i++) await work.repeat(8, 'c50').then(() => work.repeat(1, 'c40000'));
    };
    await expectCap(() => driver.share(frames));
  });

  test('is one for all queues and devices, also as devices come and go', async (t) => {
    const { work, driver, agent } = await start(t);
    const rounds = async () => {
      for (let i = 0; i < 5; i++) {
        await work.repeat(2, 'c20000', { queue: i % 2 });
        const other = await Work.open(agent);
        await other.repeat(1, 'c80000'); // longer than any guess, and destroyed at once
        await other.call('close');
      }
    };
    await expectCap(() => driver.share(rounds));
  });

  test('holds for queues that work at once, from threads of their own', async (t) => {
    const { work, driver } = await start(t);
    const both = () =>
      Promise.all([Queue.first, Queue.second].map((queue) => work.thread(1 + queue).repeat(30, 'c20000', { queue })));
    await someWindow(
      () => driver.share(both),
      (sum) => {
        expect(sum).toBeLessThan(2 * (CAP + 5)); // twice the card's busy time, if they always overlap
        return sum > CAP / 2;
      },
    );
  });

  test('is one for Vulkan and CUDA', async (t) => {
    const { work, cuda, agent } = await start(t);
    await cuda.start();
    const spin = await cuda.must('cuModuleGetFunction', OUT, await cuda.must('cuModuleLoadData', OUT, 'any'), 'spin');
    const parameters = words(await keep(agent, words(20e6)));
    await expectCap(async () => {
      const began = performance.now();
      for (let i = 0; i < 15; i++) {
        await work.repeat(1, 'c20000');
        await cuda.must('cuLaunchKernel', spin, 1, 1, 1, 1, 1, 1, 0, null, parameters, null);
        await cuda.must('cuCtxSynchronize');
      }
      return (100 * 600) / (performance.now() - began);
    });
  });

  test('holds on the one card of a device group that has it', async (t) => {
    const { work, driver, rig } = await start(t, { VGPU_GROUP: 'pair' }, { grouped: true });
    await rig.m.cli('set-limit', '--compute', `${CAP}`, '--device', '1', '--group', 'pair');
    await until(async () => expect(await work.repeat(1, 'g c2000@3').then(driver.trace)).toContain('mark@2'));
    await expectCap(async () => {
      await work.repeat(1, 'g c700000@1'); // were this charged to the second card, its share would fall below half
      return driver.share(() => work.repeat(30, 'g c20000@2'), 1);
    });
  });

  test('starts and ends in a running program, which otherwise gets its own batches through untouched', async (t) => {
    const { work, driver, rig } = await start(t, { VGPU_GROUP: 'live' });
    const submitted = () => work.repeat(1, 'c2000 | w0 c2000').then(driver.trace);
    expect(await submitted()).toBe('c2000 | w0 c2000 f');
    await rig.m.cli('set-limit', '--compute', `${CAP}`, '--group', 'live');
    await until(async () => expect(await submitted()).toContain('mark'));
    await expectCap(() => driver.share(() => work.repeat(30, 'c20000')));
    await rig.m.cli('set-limit', '--compute', 'none', '--group', 'live');
    await until(async () => expect(await submitted()).toBe('c2000 | w0 c2000 f'));
  });
});

describe.concurrent('semaphores', () => {
  test.for(SUBMIT_CALLS)('the wait for one is not charged, even in the middle of a %s', async (call, t) => {
    const { work, driver } = await start(t);
    let value = 0;
    const shareAfterWait = async () => {
      await work.submit(`c1000 | w${++value} c1000 f`, { call });
      await sleep(1500); // as work, this would take 7.5 s to repay
      await work.call('signal', value);
      await work.wait();
      return driver.share(() => work.repeat(15, 'c20000'));
    };
    await someWindow(shareAfterWait, (share) => share > CAP / 3);
  });

  test('work may wait for a later submission to another queue, with more behind it than may be queued', async (t) => {
    const { work, driver } = await start(t, capped(50));
    for (let round = 1; round <= 2; round++) {
      await work.submit(`w${round} c1000`);
      for (let i = 0; i < 300; i++) await work.submit('c100');
      await work.submit('f');
      await work.submit(`c1000 s${round}`, { queue: Queue.second });
      await work.wait();
    }
    expect(await driver.busyMs()).toBe(64);
  });

  test('two capped groups may each wait for a later submission of the other’s', async (t) => {
    const rig = workstation(t);
    const [a, b] = [
      await startWork(t, rig, { ...capped(30), VGPU_GROUP: 'a' }),
      await startWork(t, rig, { ...capped(30), VGPU_GROUP: 'b' }),
    ];
    await b.work.call('import', await sendDescriptor(a.agent, BigInt(await a.work.call('export')), b.agent));
    for (let value = 0; value < 12; value += 2) {
      await a.work.submit(`w${value + 1} c10000 s${value + 2}`);
      await b.work.submit(`w${value} c10000 s${value + 1}`);
    }
    await a.work.repeat(1, 'w12');
    for (const program of [a, b]) expect(await (await driverOf(program)).busyMs()).toBe(60);
  });
});

describe.concurrent('beside another group', () => {
  async function pair(t: TestContext, first: string, second: string) {
    const rig = workstation(t);
    const under = async (options: string) => {
      const wrapper = [bin, 'run', ...options.split(' '), '--'];
      const program = await startWork(t, rig, { LD_PRELOAD: undefined }, { wrapper });
      return { work: program.work, driver: await driverOf(program) };
    };
    return Promise.all([under(first), under(second)]);
  }

  test('a lower priority waits while a higher one works, but not while that waits for a semaphore', async (t) => {
    const [high, low] = await pair(t, '--priority high', '--priority low');
    const timed = async ({ work, driver }: typeof high) =>
      expect(await work.repeat(1, 'c1').then(driver.trace)).toContain('mark');
    await Promise.all([until(() => timed(high)), until(() => timed(low))]);
    let value = 0;
    const lowShares = async () => {
      await high.work.submit(`w${++value} c1500000 f`);
      const whileWaiting = await low.driver.share(() => low.work.repeat(20, 'c20000'));
      await high.work.call('signal', value);
      const working = low.work.thread(1).repeat(80, 'c20000');
      const whileWorking = await low.driver.share(() => high.work.wait());
      await working;
      return { whileWaiting, whileWorking };
    };
    // Its floor is 2%.
    await someWindow(
      lowShares,
      ({ whileWaiting, whileWorking }) => whileWaiting > 15 && whileWorking < whileWaiting / 3,
    );
  });

  test('a renderer that always has a frame waiting for the display leaves the other its share', async (t) => {
    const [renderer, other] = await pair(t, '--compute 30', '--compute 60');
    let frame = 0;
    let ended = false;
    const draw = async () => {
      for (await renderer.work.submit('w1 c2000'); !ended; await sleep(30)) {
        await renderer.work.submit(`w${++frame + 1} c2000`);
        await renderer.work.call('signal', frame);
      }
    };
    const drawing = draw();
    const share = () => other.driver.share(() => other.work.repeat(40, 'c20000'));
    await someWindow(share, (percent) => percent > 20).finally(() => {
      ended = true;
      return drawing;
    });
  });
});

describe('what the driver is given', () => {
  // A program's first submissions are always timed.
  test.for([
    ['vkQueueSubmit', 'w0 u c1 c2 s1 f', 'u w0 mark c1 c2 mark s1 f'],
    ['vkQueueSubmit2', 'w0 u c1 c2 s1 f', 'u w0 mark c1 c2 mark s1 f'],
    ['vkQueueSubmit', 'w0 | c1 s1 | c2 | s2 f', 'w0 | mark c1 s1 | c2 mark | s2 f'],
    ['vkQueueSubmit2', 'c1 | w0 c2 | w0 f', 'mark c1 mark ; w0 mark c2 mark ; w0 f'],
    ['vkQueueSubmit', 'g u w0 c1 s1 f', 'g u w0 mark c1 mark s1 f'],
    ['vkQueueSubmit', 'w0 s1 f', 'w0 s1 f'],
    ['vkQueueSubmit2', 'f', 'f'],
  ])('%s of "%s" is "%s"', async ([call, text, trace], t) => {
    const { work, driver, stderr } = await start(t);
    await work.submit(text!, { call });
    await work.wait();
    expect([await driver.trace(), stderr()]).toEqual([trace, '']);
  });

  test.for([
    ['vkQueueSubmit', 'c1', 'mark@1 c1@1 mark@1'],
    ['vkQueueSubmit', 'g c1@1 | g c2@3 | g c3@2', 'g mark@1 c1@1 | g mark@2 c2@3 mark@1 | g c3@2 mark@2'],
    ['vkQueueSubmit2', 'c1', 'mark@1 mark@2 c1@3 mark@1 mark@2'],
    ['vkQueueSubmit2', 'c1@2', 'mark@2 c1@2 mark@2'],
  ])('on a device group, %s of "%s" is "%s"', async ([call, text, trace], t) => {
    const { work, driver } = await start(t, capped(90), { grouped: true });
    await work.repeat(1, text!, { call });
    expect(await driver.trace()).toBe(`${trace} f`);
  });

  test.for([
    ['a protected batch', 'p c1', Queue.protected, 'vkQueueSubmit', 'is protected'],
    ['a protected batch', 'p c1', Queue.protected, 'vkQueueSubmit2', 'is protected'],
    ['masks behind an unknown structure', 'u g c1', Queue.first, 'vkQueueSubmit', 'unknown extension'],
    ['a queue with no timestamps', 'c1', Queue.noTimestamps, 'vkQueueSubmit', 'no timestamps'],
    ['a queue for copies', 'c1', Queue.transfer, 'vkQueueSubmit', undefined],
  ] as const)(
    'work that is not timed goes as it came: %s, "%s" on %i by %s',
    async ([, text, queue, call, cause], t) => {
      const { work, driver, stderr } = await start(t);
      await work.repeat(2, text, { queue, call });
      expect(await driver.trace()).toBe(`${text} f ; ${text} f`);
      expect(stderr().match(/.+/g) ?? []).toEqual(cause ? [expect.stringContaining(cause)] : []);
    },
  );

  test('a device that is no card is left alone', async (t) => {
    const { driver, agent } = await start(t);
    await (await Work.open(agent, { id: INTEGRATED })).repeat(1, 'c1');
    expect(await driver.trace()).toBe('c1 f');
  });
});

describe('failures', () => {
  test('a submission goes without marks if they can’t be made', async (t) => {
    const { work, driver } = await start(t, { ...capped(90), WORKSTATION_HAS_NO_QUERIES: '1' });
    await work.repeat(2, 'c1');
    expect(await driver.trace()).toBe('c1 f ; c1 f');
    await work.call('close'); // the driver aborts if anything is left
  });

  test.for([
    ['only with the marks', 'c1 f', 0, 1, 0, 'mark c1 mark f failed ; c1 f'],
    ['in any case', 'c1 f', 0, 2, OUT_OF_DEVICE_MEMORY, 'mark c1 mark f failed ; c1 f failed'],
    ['at the first part', 'c1 | w0 f', 0, 2, OUT_OF_DEVICE_MEMORY, 'mark c1 mark failed ; c1 failed'],
    ['once a part has gone', 'c1 | w0 f', 1, 1, DEVICE_LOST, 'mark c1 mark ; w0 f failed'],
  ] as const)('the driver runs out of memory %s', async ([, text, after, times, result, trace], t) => {
    const { work, driver, agent } = await start(t);
    await agent.call('workstation_fail', after, times, OUT_OF_DEVICE_MEMORY);
    expect([await work.trySubmit(text), await driver.trace()]).toEqual([result, trace]);
  });

  test('a lost device gives its error and can be destroyed, and the next is paced', async (t) => {
    const { work, driver, agent } = await start(t);
    await work.submit('w1 c1000 f');
    await agent.call('workstation_lose', (await agent.call('work_device', work.handle)).value);
    expect(await work.call('wait', Queue.first)).toBe(DEVICE_LOST);
    for (let i = 0; i < 3; i++) expect(await work.trySubmit('c1000')).toBe(DEVICE_LOST);
    await work.call('close');
    await driver.trace();
    await (await Work.open(agent)).repeat(1, 'c1000');
    expect(await driver.trace()).toBe('mark c1000 mark f');
  });

  test.for(['exit', 'vkDestroyInstance'])('%s may come while work is being timed', async (end, t) => {
    const program = await start(t);
    await program.work.submit('w1 c1000');
    if (end !== 'exit') await program.agent.call('app_stop').then(() => program.rig.m.tick(program));
    expect(await program.agent.stop()).toMatchObject({ code: 0 });
  });
});

describe.for(['debian', 'current'] as const)('on lavapipe (%s)', (which) => {
  /** Each submission waits for the host to signal, which it does only once all have been made. */
  async function exercise(work: Work) {
    let value = 0;
    for (const call of SUBMIT_CALLS) {
      for (let i = 0; i < 4; i++) await work.submit(`c1 | w${value + 1} c2 c3`, { call });
      await work.submit(`c${1000 + value} s${value + 2} f`, { call });
      await work.call('signal', value + 1);
      await work.wait();
      expect(await work.call('result')).toBe(1000 + value);
      await work.repeat(20, 'c4', { call });
      value += 2;
    }
    await work.call('close');
  }

  test('work may wait for the host to signal later', async (t) => {
    const { work, stderr } = await startWork(t, await lavapipe(t, which), capped(50), { loader: 'current' });
    await exercise(work);
    expect(stderr()).toBe('');
  });

  test.for(which === 'debian' ? BOTH_LOADERS : [])(
    'the validation layer, below ours under loader %s, finds nothing',
    async (loader, t) => {
      const env = { ...capped(50), ...validated(t), LD_PRELOAD: undefined, XDG_CONFIG_DIRS: native };
      const { work, agent, stderr } = await startWork(t, await lavapipe(t, which), env, { loader });
      await exercise(work);
      expect(stderr()).toBe('');

      // It sees what the shim adds: a device that is never destroyed leaks a query pool, and the program made none.
      const leaky = await Work.open(agent);
      await leaky.repeat(1, 'c1');
      await agent.call('app_stop');
      await agent.stop();
      expect(stderr()).toContain('VK_OBJECT_TYPE_QUERY_POOL');
    },
  );
});

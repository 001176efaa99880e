import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { planLayout, planReplication } from '../../lib/replication/planner';
import { policyNames } from '../../lib/replication/policies';
import { cycledPlan, replayCloner } from './cloner-model';

const calls = (report) =>
  policyNames.map((name) => [report.policies[name].nativeCalls, report.policies[name].selfOnlyCalls]);

describe('the known layouts', () => {
  test.each([
    [{ variants: 192, envs: 192 }, 192, [192, 192], [0, 0], [0, 0], [0, 0]],
    [{ variants: 1, envs: 192 }, 1, [1, 0], [1, 0], [1, 0], [1, 0]],
    [{ variants: 192, envs: 192, shared: 1 }, 193, [193, 192], [193, 192], [193, 192], [1, 0]],
    [{ variants: 192, envs: 191 }, 192, [191, 191], [191, 191], [0, 0], [0, 0]],
    [{ variants: 192, envs: 384 }, 192, [192, 0], [192, 0], [192, 0], [192, 0]],
    [{ variants: 192, envs: 383 }, 192, [192, 1], [192, 1], [192, 1], [191, 0]],
    [{ variants: 1, envs: 192, shared: 3 }, 1, [1, 0], [1, 0], [4, 0], [4, 0]],
    [{ variants: 192, envs: 1, shared: 1 }, 193, [0, 0], [0, 0], [0, 0], [0, 0]],
  ])('%j', (layout, rows, ...expected) => {
    const report = planLayout(layout);
    expect(report.rows).toHaveLength(rows);
    expect(calls(report)).toEqual(expected);
    expect(report.exposedUnder).toEqual(policyNames.filter((_, i) => expected[i][1] > 0));
  });

  test.each([
    [{ variants: 1, envs: 192 }, 'safe', ['safe', 'safe', 'safe', 'safe']],
    [{ variants: 1, envs: 192, shared: 1 }, 'untested', ['safe', 'safe', 'untested', 'untested']],
    [{ variants: 2, envs: 192 }, 'untested', ['untested', 'untested', 'untested', 'untested']],
    [{ variants: 192, envs: 384, shared: 1 }, 'untested', ['untested', 'untested', 'untested', 'untested']],
    [{ variants: 192, envs: 384, replicatePhysics: false }, 'safe', ['safe', 'safe', 'safe', 'safe']],
    [{ variants: 192, envs: 192 }, 'exposed', ['exposed', 'safe', 'safe', 'safe']],
    [{ variants: 192, envs: 192, shared: 2 }, 'exposed', ['exposed', 'exposed', 'exposed', 'untested']],
  ])('only what the evidence clears is safe: %j is %s', (layout, worst, each) => {
    const { verdict, policies } = planLayout(layout);
    expect([verdict, policyNames.map((name) => policies[name].verdict)]).toEqual([worst, each]);
  });

  test("says what defeats Isaac Lab's fix", () => {
    expect(planLayout({ variants: 192, envs: 192 }).fixMissedBy).toEqual({ copiedRows: 0, unusedRows: 0 });
    expect(planLayout({ variants: 192, envs: 192, shared: 2 }).fixMissedBy).toEqual({ copiedRows: 2, unusedRows: 0 });
    expect(planLayout({ variants: 192, envs: 190 }).fixMissedBy).toEqual({ copiedRows: 0, unusedRows: 2 });
  });
});

test('any plan gets the calls that the cloner would make, step by step', () => {
  const plans = fc.uniqueArray(fc.nat(12), { minLength: 1, maxLength: 4 }).chain((env_ids) =>
    fc
      .array(
        fc.record({
          home: fc.oneof(fc.constantFrom(...env_ids), fc.constantFrom('01', 'template', 99)),
          mask: fc.array(fc.constantFrom(0, false, 0, 1, true), {
            minLength: env_ids.length,
            maxLength: env_ids.length,
          }),
        }),
        { maxLength: 3 },
      )
      .map((rows) => ({
        sources: rows.map(({ home }) => `/World/envs/env_${home}/Cube`),
        destinations: rows.map(() => '/World/envs/env_{}/Cube'),
        clone_mask: rows.map(({ mask }) => mask),
        env_ids,
      })),
  );
  fc.assert(
    fc.property(plans, (plan) => {
      expect(calls(planReplication(plan))).toEqual(policyNames.map((policy) => replayCloner(plan, policy)));
    }),
    { numRuns: 2000 },
  );
});

test('a layout gives the same rows as its plan written out', () => {
  fc.assert(
    fc.property(
      fc.integer({ min: 2, max: 9 }),
      fc.integer({ min: 1, max: 20 }),
      fc.nat(2),
      (variants, envs, shared) => {
        const shape = (report) => [
          calls(report),
          report.rows.map((row) => [row.targets, row.selfOnly]),
          report.remedies,
        ];
        const written = planReplication(cycledPlan([...Array(shared).fill(1), variants], envs));
        expect(shape(planLayout({ variants, envs, shared }))).toEqual(shape(written));
      },
    ),
  );
});

describe('remedies', () => {
  function resultOf(counts, envs) {
    const under = (holds) =>
      policyNames.filter((policy) => {
        const [native, selfOnly] = replayCloner(cycledPlan(counts, envs), policy);
        return selfOnly === 0 && holds(native);
      });
    return { safeUnder: under((native) => native <= 1), untestedUnder: under((native) => native > 1) };
  }
  const endsExposure = (result) => result.safeUnder.length + result.untestedUnder.length === policyNames.length;

  test('each does what it says, and no nearer env count ends the exposure', () => {
    const counts = fc.array(fc.integer({ min: 1, max: 6 }), { minLength: 1, maxLength: 3 });
    fc.assert(
      fc.property(counts, fc.integer({ min: 2, max: 30 }), (variants, envs) => {
        const { exposed, remedies } = planReplication(cycledPlan(variants, envs));
        expect(remedies.some((remedy) => remedy.change === 'envs' && endsExposure(remedy))).toBe(exposed);
        for (const remedy of remedies) {
          if (remedy.change === 'isaac-lab') expect(remedy).toMatchObject(resultOf(variants, envs));
          if (remedy.change === 'variants') {
            const fewer = variants.map((count) => Math.min(count, remedy.variants));
            expect(remedy).toMatchObject(resultOf(fewer, envs));
          }
          if (remedy.change !== 'envs') continue;
          expect(remedy).toMatchObject(resultOf(variants, remedy.envs));
          for (let nearer = envs; nearer < remedy.envs; nearer++)
            expect(endsExposure(resultOf(variants, nearer))).toBe(false);
        }
      }),
      { numRuns: 500 },
    );
  });

  test('the surest comes first, and then the nearest', () => {
    expect(planLayout({ variants: 192, envs: 191 }).remedies).toMatchObject([
      { change: 'replicate_physics', safeUnder: policyNames },
      { envs: 192, safeUnder: ['all-rows', 'used-rows', 'copied-rows'], untestedUnder: [] },
      { variants: 191, safeUnder: ['all-rows', 'used-rows', 'copied-rows'] },
      { change: 'isaac-lab', safeUnder: ['used-rows', 'copied-rows'] },
      { envs: 384, safeUnder: [], untestedUnder: policyNames },
      { variants: 95, safeUnder: [], untestedUnder: policyNames },
    ]);
    expect(planLayout({ variants: 192, envs: 384 }).remedies).toMatchObject([{ change: 'replicate_physics' }]);
    expect(planLayout({ variants: 1, envs: 384 }).remedies).toEqual([]);
  });

  test('a mask that no cycle gives is not resized', () => {
    const plan = {
      ...cycledPlan([2], 4),
      clone_mask: [
        [1, 0, 1, 1],
        [0, 1, 0, 0],
      ],
    };
    expect(planReplication(plan).remedies).toMatchObject([
      { change: 'replicate_physics' },
      { change: 'isaac-lab' },
      { change: 'mask', untestedUnder: policyNames },
    ]);
  });

  test('replicate_physics=False is offered with the assets that it would strand', () => {
    const plan = { ...cycledPlan([1, 3], 3), assets: [{ name: 'robot', rows: [0], cloning_contexts: ['physics'] }] };
    const remedy = planReplication(plan).remedies.find(({ change }) => change === 'replicate_physics');
    expect(remedy?.description).toBe('set replicate_physics=False, and add UsdReplicateContext to robot');
  });
});

describe('routes', () => {
  const plan = cycledPlan([1, 3], 3);

  test.each([
    [{}, 'physics+usd', true],
    [{ backend: 'newton' }, 'physics', false],
    [{ backend: 'newton', kit: true }, 'physics+usd', false],
    [{ backend: 'ovphysx' }, 'physics', false],
    [{ replicate_physics: false }, 'usd', false],
    [{ replicate_physics: false, backend: 'newton', kit: true }, 'usd', false],
    [{ replicate_physics: false, backend: 'newton' }, 'none', false],
    [{ replicate_physics: false, backend: 'ovphysx' }, 'none', false],
  ] as const)('%j clones through %s', (settings, route, exposed) => {
    const report = planReplication({ ...plan, ...settings });
    expect(report.rows.map((row) => row.route)).toEqual(Array(4).fill(route));
    expect(report.exposed).toBe(exposed);
  });

  test('replicate_physics=false leaves a physics-only asset uncloned, unless Kit adds USD for its spawner', () => {
    const robot = { name: 'robot', rows: [0], cloning_contexts: ['isaaclab_physx.cloner:PhysxReplicateContext'] };
    const uncloned = (asset) => planReplication({ ...plan, replicate_physics: false, assets: [asset] }).uncloned;
    expect(uncloned(robot)).toEqual([{ asset: 'robot', cause: 'replicate_physics', missingCopies: 2 }]);
    expect(uncloned({ ...robot, spawned: true })).toEqual([]);
    expect(uncloned({ ...robot, cloning_contexts: [] })).toMatchObject([{ cause: 'no-context' }]);
  });

  test('an asset rides along on a row that another asset clones', () => {
    const assets = [{ rows: [0], cloning_contexts: ['physics'] }, { rows: [0] }];
    const report = planReplication({ ...cycledPlan([1], 3), replicate_physics: false, assets });
    expect(report.uncloned).toEqual([]);
    expect(report.assets.map((asset) => asset.route)).toEqual(['usd', 'usd']);
  });

  test('a shared asset that clones through USD alone does not defeat the fix', () => {
    const assets = [{ rows: [0], cloning_contexts: ["<class 'isaaclab.cloner.usd.UsdReplicateContext'>"] }];
    expect(planReplication({ ...plan, assets }).exposedUnder).toEqual(['always']);
  });
});

describe('input', () => {
  const plan = cycledPlan([3], 3);

  test.each([
    [
      {
        clone_mask: [
          [1, 0, 0],
          [0, 1],
          [0, 0, 1],
        ],
      },
      'clone_mask[1]: has 2 entries, but env_ids has 3',
    ],
    [
      {
        clone_mask: [
          [1, 0, 0],
          [0, 1, 2],
          [0, 0, 1],
        ],
      },
      'clone_mask[1][2]: expected true, false, 1 or 0, found 2',
    ],
    [
      {
        clone_mask: [
          [1, 0, 0],
          [0, '0', 0],
          [0, 0, 1],
        ],
      },
      'clone_mask[1][1]: expected true, false, 1 or 0, found "0"',
    ],
    [{ clone_mask: [1, 0, 0] }, 'clone_mask[0]: expected a list, found 1'],
    [{ clone_mask: [[1, 0, 0]] }, 'clone_mask: has 1 entries, but sources has 3'],
    [{ clone_mask: undefined }, 'clone_mask: expected a list of rows, found nothing'],
    [{ env_ids: [0, 1, 0] }, 'env_ids[2]: env 0 is also env_ids[0]'],
    [{ env_ids: [0, 1.5, 2] }, 'env_ids[1]: expected a whole number, found 1.5'],
    [{ destinations: ['/a/{}', '/a/env_.*', '/a/{}'] }, 'destinations[1]: expected a template with one {}'],
    [{ destinations: ['/a/{}', '/a/{}', '/{}/{}'] }, 'destinations[2]: expected a template with one {}'],
    [{ assets: [{ rows: [0, 3] }] }, 'assets[0].rows[1]: there is no row 3'],
    [{ assets: [{ rows: [0], cloning_contexts: ['fabric'] }] }, 'assets[0].cloning_contexts[0]: expected physics, usd'],
    [{ cloning_contexts: [['usd']] }, 'cloning_contexts: give them for each asset'],
    [{ backend: 'bullet' }, 'backend: expected physx or newton or ovphysx, found "bullet"'],
    [{ replicate_physics: 'no' }, 'replicate_physics: expected true or false, found "no"'],
  ])('%j is refused by place', (change, message) => {
    expect(() => planReplication({ ...plan, ...change } as never)).toThrow(message);
  });

  test('letter case, stray spaces and absent ids change nothing', () => {
    const untidy = {
      Sources: plan.sources.map((path) => ` ${path} `),
      DESTINATIONS: plan.destinations,
      cloneMask: plan.clone_mask,
      backend: ' PhysX',
      positions: [],
    };
    expect(planReplication(untidy as never)).toEqual(planReplication(plan));
  });

  test('a misspelt key is reported', () => {
    const report = planReplication({
      ...plan,
      replicate_physic: false,
      assets: [{ rows: [0], contexts: [] }],
    } as never);
    expect(report.unknownKeys).toEqual(['replicate_physic', 'assets[].contexts']);
  });

  test.each([{ variants: 0 }, { envs: 1.5 }, { envs: 2 ** 21 }, { shared: -1 }])(
    'a layout with %j is refused',
    (change) => {
      expect(() => planLayout({ variants: 2, envs: 2, ...change })).toThrow(
        `${Object.keys(change)[0]} must be a whole number`,
      );
    },
  );
});

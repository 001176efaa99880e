// A job that `run` has placed sees its own card and no other. Of the machine's other cards only the names are read.
import { expect, test } from 'vitest';
import { bin } from '../cli/helpers';
import { machine } from '../support';
import { needModules, orSkip, workload } from './python';

test.for(['torch', 'vllm'])('%s sees only its card', { timeout: 600_000 }, async (module, t) => {
  needModules(t, module);
  const m = await machine(t);
  const env = m.bareEnv({ CUDA_VISIBLE_DEVICES: undefined });
  const look = (under: string[]) => {
    const { next, closed } = workload(t, ['visible_cards.py', module], env, under);
    return next().finally(() => closed);
  };
  await orSkip(t, look([]));
  const { cards } = JSON.parse(await m.cli('status', '--json'));
  for (const { index, uuid } of new Set([cards[0], cards.at(-1)])) {
    // With no reserve on another card than the kit's, which may be somebody's.
    const options = ['--device', `${index}`, ...(index === 0 ? ['--reserve', '2GiB'] : [])];
    expect(await look([bin, 'run', ...options, '--']), `card ${index}`).toEqual({ counts: [1, 1], uuids: [uuid] });
  }
  const detail = cards.length > 1 ? `on the first and the last of ${cards.length} cards` : 'on the only card';
  Object.assign(t.task.meta, { detail, figures: { cards: cards.length } });
});

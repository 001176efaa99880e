// Which cards a job may take, and how it is told of those that it gets.
import type { Card } from '../core/addon';
import { pickCard } from '../core/cards';
import { tryCall, VgpuError } from '../core/errors';
import { CARDS_VARIABLE, type Variables } from '../quota/launch/scope';
import type { PlacementOptions } from './types';

/** NVML's order, which is also the one that PyTorch and vLLM assume when they look an index up there. */
export const BUS_ORDER: Variables = { CUDA_DEVICE_ORDER: 'PCI_BUS_ID' };

export const cardNames = (cards: readonly Card[]): string =>
  `card${cards.length > 1 ? 's' : ''} ${cards.map(({ index }) => index).join(', ')}`;

/** An index, since released vLLMs read nothing else. Past a card that can't be opened, CUDA's numbers are not NVML's. */
export function visibleName(card: Card, all: readonly Card[]): string {
  return all.every(({ index }, position) => index === position) ? String(card.index) : card.uuid;
}

/** Those that keep a job to these cards. After a wait in the queue, the launcher sets them. */
export function cardVariables(cards: readonly Card[], all: readonly Card[]): Variables {
  const visible: string[] = cards.map((card) => visibleName(card, all));
  return { [CARDS_VARIABLE]: cards.map(({ uuid }) => uuid).join(), CUDA_VISIBLE_DEVICES: visible.join() };
}

/** As CUDA reads the variable: the list ends at the first entry that names no card. */
function listedIn(list: string, cards: readonly Card[]): Card[] {
  const listed: Card[] = [];
  for (const entry of list.split(',').map((each) => each.trim())) {
    if (/^MIG-/i.test(entry))
      throw new VgpuError(
        'USAGE',
        'CUDA_VISIBLE_DEVICES names a MIG device, which the queue cannot place; use --memory',
      );
    const name: string = /^\+?(\d+)/.exec(entry)?.[1] ?? entry;
    const card: Card | undefined = /^(\d|GPU-)/.test(name) ? tryCall(() => pickCard(cards, name)) : undefined;
    if (!card) break;
    if (listed.includes(card)) return [];
    listed.push(card);
  }
  return listed;
}

/** By CUDA_VISIBLE_DEVICES, and by the placement of a run around the caller. */
function callersCards<Kind extends Card>(cards: readonly Kind[], env: NodeJS.ProcessEnv): Kind[] {
  const { CUDA_VISIBLE_DEVICES: list, CUDA_DEVICE_ORDER: order, [CARDS_VARIABLE]: placed } = env;
  const visible: readonly Card[] = list === undefined ? cards : listedIn(list, cards);
  const isMixed: boolean = cards.some(({ name }) => name !== cards[0]?.name);
  if (isMixed && order !== 'PCI_BUS_ID' && /^\s*\+?\d/.test(list ?? '') && visible.length < cards.length) {
    const cause = `CUDA_VISIBLE_DEVICES=${list} counts this machine's different cards fastest first, in an order that only CUDA knows`;
    throw new VgpuError('USAGE', `${cause}. Set CUDA_DEVICE_ORDER=PCI_BUS_ID, or unset it and use --device.`);
  }
  const own: Kind[] = cards.filter((card) => visible.includes(card) && (!placed || placed.includes(card.uuid)));
  if (own.length > 0) return own;
  const fix: string = placed ? 'Leave it as the run around this one set it.' : 'Unset it, or name a card in it.';
  throw new VgpuError('USAGE', `CUDA_VISIBLE_DEVICES is '${list ?? ''}', which leaves the job no card. ${fix}`);
}

/** In the order of `device`, or else NVML's. */
export function chooseCards<Kind extends Card>(
  cards: readonly Kind[],
  env: NodeJS.ProcessEnv,
  device: PlacementOptions['device'],
): Kind[] {
  const own: Kind[] = callersCards(cards, env);
  if (device === undefined) return own;
  const named = new Set(
    [device].flat().flatMap((each) =>
      String(each)
        .split(',')
        .map((name) => pickCard(cards, name) as Kind),
    ),
  );
  if (named.size === 0) throw new VgpuError('USAGE', 'the list of devices is empty; name a card, or leave it out');
  const hidden: Kind[] = [...named].filter((card) => !own.includes(card));
  if (hidden.length === 0) return [...named];
  const by: string = env[CARDS_VARIABLE] ? 'the run around this one' : 'CUDA_VISIBLE_DEVICES';
  throw new VgpuError(
    'USAGE',
    `--device names ${cardNames(hidden)}, but ${by} allows only ${cardNames(own)}. The indices are nvidia-smi's.`,
  );
}

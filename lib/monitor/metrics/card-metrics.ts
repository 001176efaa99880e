// The metrics of the cards' health. A new one needs a line in CARD_METRICS, and a call of `add`.
import type { HealthStatus } from '../health';
import type { Add } from './render';

export const CARD_METRICS = {
  vgpu_nvml_up:
    'Whether NVML lists cards and its event wait works. Absent while starting or paused, or with checks disabled.',
  vgpu_card_healthy: 'Zero if the card is unhealthy.',
  vgpu_card_state: "The card's present state, in the labels.",
  vgpu_card_xids_total: 'Xid events since the watcher started.',
  vgpu_card_ecc_errors_total: 'ECC events since the watcher started.',
};

export function addCardMetrics(add: Add<keyof typeof CARD_METRICS>, { cards, overall }: HealthStatus): void {
  const starting = overall?.reason === 'starting';
  if (!starting && overall?.reason !== 'disabled' && overall?.reason !== 'paused')
    add('vgpu_nvml_up', {}, overall ? 0 : 1);
  for (const { uuid, index, name, health, reason, xids, eccErrors } of cards) {
    const card = { device_uuid: uuid ?? '', device_index: String(index ?? ''), device_type: name };
    add('vgpu_card_healthy', card, health === 'unhealthy' ? 0 : 1);
    add('vgpu_card_state', card, 1, { health, reason });
    for (const entry of xids)
      add('vgpu_card_xids_total', card, entry.count, { xid: `${entry.xid}`, class: entry.class });
    for (const [type, count] of Object.entries(eccErrors)) add('vgpu_card_ecc_errors_total', card, count, { type });
  }
}

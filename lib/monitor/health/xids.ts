// What an Xid means for a card, after the "immediate action" column of NVIDIA's Xid catalogue.

/** `ask-driver`: the driver's recovery action decides; a driver too old to have one makes it fatal. */
export type XidClass = 'benign' | 'application' | 'reset' | 'reboot' | 'ask-driver' | 'disabled';

/** An uncorrected ECC event is this Xid by another route. */
export const XID_DOUBLE_BIT_ECC = 48;

function range(first: number, last: number): number[] {
  return Array.from({ length: last - first + 1 }, (_, i) => first + i);
}

const CATALOGUE: [XidClass, number[]][] = [
  // 45 only tidies up after another Xid, or after a killed process.
  ['benign', [14, 37, 38, 43, 44, 45, 63, 66, 67, 92, 93, 106, 107, 108, 121, 137, 141, 152, 153, 157, 160, 161]],
  ['application', [8, 11, 13, 25, 31, 32, 39, 40, 41, 60, ...range(68, 72), 75, 76, 77, 80, ...range(82, 86)]],
  ['application', [88, 89, 94, ...range(96, 105), ...range(126, 135), 139]],
  ['reset', [46, XID_DOUBLE_BIT_ECC, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158]],
  ['reboot', [79, 151]],
];

export function catalogueClass(xid: number): XidClass {
  return CATALOGUE.find(([, xids]) => xids.includes(xid))?.[0] ?? 'ask-driver';
}

export function isHarmless(xidClass: XidClass): boolean {
  return xidClass === 'benign' || xidClass === 'application';
}

interface XidList {
  all: boolean;
  xids: Set<number>;
}

/** The catalogue, amended by `DP_DISABLE_HEALTHCHECKS` and `DP_ENABLE_HEALTHCHECKS`. */
export class XidRules {
  /** One for each entry that was not understood. The device plugins skip those too. */
  readonly warnings: string[] = [];
  private readonly disabled: XidList;
  private readonly enabled: XidList;

  constructor(env: NodeJS.ProcessEnv = process.env) {
    this.disabled = this.parse(env, 'DP_DISABLE_HEALTHCHECKS');
    this.enabled = this.parse(env, 'DP_ENABLE_HEALTHCHECKS');
  }

  get nothingChecked(): boolean {
    return this.onlyListedXids && this.enabled.xids.size === 0;
  }

  /** Everything is disabled, the driver's own verdict too, but for the Xids that are enabled by number. */
  get onlyListedXids(): boolean {
    return this.disabled.all && !this.enabled.all;
  }

  classOf(xid: number): XidClass {
    const listed = catalogueClass(xid);
    if (this.enabled.all || this.enabled.xids.has(xid)) return listed === 'reboot' ? listed : 'reset';
    return this.disabled.all || this.disabled.xids.has(xid) ? 'disabled' : listed;
  }

  private parse(env: NodeJS.ProcessEnv, name: string): XidList {
    const list: XidList = { all: false, xids: new Set() };
    for (const entry of (env[name] ?? '').split(',')) {
      const word = entry.trim().toLowerCase();
      if (word === 'all' || word === 'xids') list.all = true;
      else if (/^\d+$/.test(word)) list.xids.add(Number(word));
      else if (word) {
        this.warnings.push(`${name}: skipped ${JSON.stringify(word)}; give "all", or Xid numbers between commas`);
      }
    }
    return list;
  }
}

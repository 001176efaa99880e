// Isaac Lab's rules carried out the slow way, on whole masks and lists of targets, to judge the planner's arithmetic by.

/** The plan for assets with these variant counts: env j takes combination j modulo their count. */
export function cycledPlan(counts: number[], envs: number) {
  const range = (length: number) => Array.from({ length }, (_, i) => i);
  const combinations = counts.reduce<number[][]>(
    (all, count) => all.flatMap((start) => range(count).map((v) => [...start, v])),
    [[]],
  );
  const rows = counts.flatMap((count, asset) =>
    range(count).map((variant) => {
      const mask = range(envs).map((env) => combinations[env % combinations.length]![asset] === variant);
      const destination = `/World/envs/env_{}/Asset_${asset}`;
      return {
        mask,
        destination,
        source: destination.replace('{}', String(mask.includes(true) ? mask.indexOf(true) : variant)),
      };
    }),
  );
  return {
    sources: rows.map((row) => row.source),
    destinations: rows.map((row) => row.destination),
    clone_mask: rows.map((row) => row.mask),
    env_ids: range(envs),
  };
}

/** The native calls, and the self-only ones among them. */
export function replayCloner(plan, policy: string): [number, number] {
  if (plan.env_ids.length <= 1) return [0, 0];
  let queue = plan.sources.map((source, row) => {
    const masked = plan.env_ids.filter((_, column) => plan.clone_mask[row][column]);
    const own = Number(new RegExp(`^${plan.destinations[row].replace('{}', '(\\d+)')}$`).exec(source)?.[1]);
    const others = masked.filter((env) => env !== own);
    const targets = others.length > 0 ? others : masked;
    return { targets, selfOnly: targets.length === 1 && plan.destinations[row].replace('{}', targets[0]) === source };
  });
  if (policy === 'copied-rows') queue = queue.filter((row) => !row.selfOnly);
  if (policy === 'used-rows') queue = queue.filter((row) => row.targets.length > 0);
  if (policy !== 'always' && queue.every((row) => row.selfOnly)) return [0, 0];
  const called = queue.filter((row) => row.targets.length > 0);
  return [called.length, called.filter((row) => row.selfOnly).length];
}

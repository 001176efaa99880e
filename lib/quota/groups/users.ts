// The groups that hold all of one user's processes, under a vgpu.conf.
import { existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { addon, type GroupFiles, type GroupPath } from '../../core/addon';
import { VgpuError } from '../../core/errors';
import { filesIn, type Located, located } from './files';

function requireInstalled({ installedFolder }: GroupPath): string {
  if (installedFolder !== null) return installedFolder;
  throw new VgpuError(
    'USAGE',
    "users' limits are kept beside vgpu.conf, and no preloaded libvgpu.so has one; run 'vgpu-ctl install /opt/vgpu', " +
      'and name /opt/vgpu/libvgpu.so in /etc/ld.so.preload',
  );
}

function findUid(user: string): number | null {
  const uid: number | null = addon().findUser(user) ?? (/^\d{1,10}$/.test(user) ? Number(user) : null);
  return uid !== null && uid < 2 ** 32 - 1 ? uid : null;
}

/** `user` is a name or a number. */
export function userGroup(path: GroupPath, user: string | number): Located {
  const text: string = String(user).trim();
  const uid: number | null = findUid(text);
  if (uid === null)
    throw new VgpuError('USAGE', `there is no user '${text}'; give a name that 'id' knows, or a number`);
  return located(addon().userGroup(uid, requireInstalled(path)));
}

/** Stands for a user who has no limit of their own. No process is ever in it. */
export function eachUserGroup(path: GroupPath): Located {
  const { files } = withoutLedger(userGroup(path, 0));
  return located({ ...files, installedConf: files.fallbackConf, fallbackConf: null, name: 'each user' });
}

/** Whether it is another user's, in a folder that the caller can't enter. */
export function isOtherUsers({ group }: Located): boolean {
  const folder: string = dirname(group.ledger);
  return group.kind === 'user' && existsSync(folder) && !existsSync(`${folder}/.`);
}

/** A user's group as root's files alone describe it. */
export function withoutLedger({ files }: Located): Located {
  return located({ ...files, ledger: `${dirname(files.fallbackConf as string)}/each-user` });
}

/** For root, the groups of all users who have a limit of their own, or have used a GPU. */
export function otherUsersGroups({ installedFolder, groups }: GroupPath): Located[] {
  const own: GroupFiles | undefined = groups.find(({ kind }) => kind === 'user');
  if (installedFolder === null || !own?.fallbackConf || process.geteuid?.() !== 0) return [];
  const users: string[] = [
    ...filesIn(dirname(own.fallbackConf)).flatMap((file) => /^(.+)\.conf$/.exec(file)?.[1] ?? []),
    ...filesIn(dirname(dirname(own.ledger))).flatMap((folder) => /^vgpu-(\d+)(?:-\d+)?$/.exec(folder)?.[1] ?? []),
  ];
  return [...new Set<number>(users.flatMap((user) => findUid(user) ?? []))]
    .map((uid) => located(addon().userGroup(uid, installedFolder)))
    .filter(
      (each) =>
        existsSync(each.files.ledger) || (existsSync(each.files.installedConf as string) && !isOtherUsers(each)),
    );
}

// deploy/kubernetes's manifests, and what a kubelet would make of their containers.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse } from 'yaml';
import { packageRoot } from '../../../lib/core/paths';
import { variables, volume } from './podman';
import { sharedFolder } from './tools';

export interface Container {
  command: string[];
  env?: { name: string; value: string }[];
  securityContext: {
    runAsUser?: number;
    readOnlyRootFilesystem?: boolean;
    capabilities: { drop: string[]; add?: string[] };
  };
  volumeMounts: { name: string; mountPath: string; subPath?: string; readOnly?: boolean }[];
}

export interface PodSpec {
  hostPID?: boolean;
  securityContext?: { runAsUser?: number };
  volumes: { name: string; hostPath?: { path: string } }[];
}

export const manifestPath = (name: string) => join(packageRoot, 'deploy', 'kubernetes', name);

export const readManifest = (name: string) => parse(readFileSync(manifestPath(name), 'utf8'));

/** Podman's options for one container of a pod, on a node whose root folder is `node`. */
export function containerOptions(pod: PodSpec, container: Container, node: string): string[] {
  const { runAsUser, readOnlyRootFilesystem, capabilities } = { ...pod.securityContext, ...container.securityContext };
  const mounts = container.volumeMounts.map(({ name, mountPath, subPath = '', readOnly }) => {
    const { hostPath } = pod.volumes.find((candidate) => candidate.name === name)!;
    const source = sharedFolder(join(node, hostPath?.path ?? `empty-dir/${name}`), hostPath ? 0o755 : 0o777);
    return volume(join(source, subPath), mountPath, readOnly ? 'ro' : 'rw');
  });
  return [
    '--entrypoint=',
    `--user=${runAsUser}`,
    `--cap-drop=${capabilities.drop}`,
    ...(capabilities.add ? [`--cap-add=${capabilities.add}`] : []),
    ...(pod.hostPID ? ['--pid=host'] : []),
    ...(readOnlyRootFilesystem ? ['--read-only', '--read-only-tmpfs=false'] : []),
    ...variables(Object.fromEntries((container.env ?? []).map(({ name, value }) => [name, value]))),
    ...mounts,
  ];
}

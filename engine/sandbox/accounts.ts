import { type Sandbox, SandboxDied } from './sandbox.ts';
import { runScript } from './script.ts';

export interface Account {
  uid: number;
  gid: number;
  groups: number[];
  home: string;
}

export const ROOT: Account = { uid: 0, gid: 0, groups: [0], home: '/root' };
export const isRootUser = (user: string): boolean => /^(root|0)?(:(root|0))?$/.test(user);

/** What `user[:group]`, by name or number, means in a sandbox whose engine cannot look that up itself. */
async function findAccount(sandbox: Sandbox, spec: string): Promise<Account> {
  if (isRootUser(spec)) return ROOT;
  const script = `printf '%s\\0%s' "$(</etc/passwd)" "$(</etc/group)"`;
  const { output } = await runScript(sandbox, script, { user: 'root', timeout_s: 120 });
  const [users = [], groups = []] = output.split('\0').map((file) => file.split('\n').map((line) => line.split(':')));
  const [user = '', group] = spec.split(':');
  const [name, , uid = user, primary = '0', , home = '/'] =
    users.find(([name, , id]) => [name, id].includes(user)) ?? [];
  const gid = group ? (groups.find(([name]) => name === group)?.[2] ?? group) : primary;
  const others = group || !name ? [] : groups.filter(([, , , members]) => members?.split(',').includes(name));
  const ids = [uid, gid, ...others.map(([, , id = '']) => id)];
  if (!ids.every((id) => /^\d{1,9}$/.test(id))) throw new SandboxDied(`The sandbox has no user "${spec}".`);
  return { uid: Number(uid), gid: Number(gid), groups: ids.slice(1).map(Number), home };
}

/** Looks each user up once, since it takes a process. */
export function accountsOf(sandbox: Sandbox): (spec: string) => Promise<Account> {
  const known = new Map<string, Account>();
  return async (spec) => {
    const account = known.get(spec) ?? (await findAccount(sandbox, spec));
    known.set(spec, account);
    return account;
  };
}

// Makes a checkout ready to run. It uses Node's built-ins alone, because it runs before anything is installed.
import { spawnSync } from 'node:child_process';
import { statSync } from 'node:fs';

const modified = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

// `npm ci` builds too, through `prepare`.
const isInstalled = modified('node_modules/.package-lock.json') >= modified('package-lock.json');
const args = isInstalled ? ['run', '--silent', 'build'] : ['ci', '--include=dev'];
process.exit(spawnSync('npm', args, { stdio: ['ignore', 2, 2] }).status ?? 1);

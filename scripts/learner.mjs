// Runs the learner's checks in its own Python environment: `node scripts/learner.mjs test|slow|lint`.
import { execFileSync } from 'node:child_process';
import { learnerPython } from '../dist/engine/hosts/python.js';

const COMMANDS = {
  test: [['pytest', '-q', '-m', 'not slow']],
  slow: [['pytest', '-q', '-m', 'slow']],
  lint: [['ruff', 'check', '.'], ['ruff', 'format', '--check', '.'], ['mypy']],
};

const python = await learnerPython(console.error);
for (const args of [
  ['pip', 'install', '--quiet', '--requirement', 'requirements-dev.txt'],
  ...COMMANDS[process.argv[2]],
]) {
  execFileSync(python, ['-m', ...args], { cwd: 'learner', stdio: 'inherit' });
}

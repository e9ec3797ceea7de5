// `tmax worker`, with sandboxes that run nothing and pass every task, so that all the work is Temporal's and the store's.
import { PassThrough, Writable } from 'node:stream';
import { workerCommand } from '../../dist/cli/worker.js';

/** Ends each command at once. Only `echo` prints anything. */
function shell() {
  const output = new PassThrough();
  let nonce;
  const write = (chunk, _, done) => {
    const text = String(chunk);
    if (nonce) output.write(`${/eval -- '?echo (\w+)/.exec(text)?.[1] ?? ''}\n\x1e${nonce}done000`);
    nonce ??= text.split('\n')[0];
    done();
  };
  return { stdin: new Writable({ write }), output, exitCode: async () => 0 };
}

/** Prints what grading does for a reward of 1. */
const script = () => ({
  stdin: new PassThrough().resume(),
  output: new PassThrough().end('\0\x001\0'),
  exitCode: async () => 0,
});

const sandbox = {
  image: 'none',
  workdir: '/',
  defaultUser: '',
  spawn: async (_, { is_shell }) => (is_shell ? shell() : script()),
  async close() {},
};

await workerCommand({}, { backends: { docker: async () => ({ open: async () => sandbox }) } });
process.exit();

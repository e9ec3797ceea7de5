import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseTags } from '../engine/agent/command-tags.ts';
import { verdictOf } from '../engine/agent/verdict.ts';
import { range } from '../engine/collections.ts';
import { drawTask } from '../engine/generation/draw.ts';
import { passAtEachK } from '../engine/report/metrics.ts';
import { FrameReader } from '../engine/sandbox/framing.ts';
import { OutputWindow } from '../engine/sandbox/output-window.ts';
import { concealer } from '../engine/tasks/variables.ts';

fc.configureGlobal({ seed: 20_270_102, numRuns: 300 });

const cuts = fc.array(fc.integer({ min: 1, max: 12 }), { minLength: 1 });
function* chunks(bytes, sizes) {
  for (let [start, turn] = [0, 0]; start < bytes.length; turn++) {
    const end = start + sizes[turn % sizes.length];
    yield bytes.subarray(start, end);
    start = end;
  }
}

test('frames are found wherever the stream is cut, and near misses stay output', () => {
  const output = fc
    .array(fc.constantFrom('\x1e', '\x1enonc', 'done000', 'xnonce', '\n', 'é'))
    .map((parts) => parts.join(''));
  const commands = fc.array(fc.tuple(output, fc.nat(255)));
  fc.assert(
    fc.property(commands, cuts, (sent, sizes) => {
      const stream = sent.map(([text, code]) => `${text}\x1enoncedone${String(code).padStart(3, '0')}`).join('');
      const reader = new FrameReader('nonce');
      const [received, pieces] = [[], []];
      for (const chunk of chunks(Buffer.from(stream), sizes)) {
        for (const piece of reader.read(chunk)) {
          if (Buffer.isBuffer(piece)) pieces.push(piece);
          else received.push([Buffer.concat(pieces.splice(0)).toString(), piece.exit_code]);
        }
      }
      expect(received).toEqual(sent);
    }),
  );
});

test('the output window equals slicing the whole text', () => {
  fc.assert(
    fc.property(
      fc.string({ unit: 'grapheme', maxLength: 60 }),
      fc.integer({ min: 1, max: 40 }),
      cuts,
      (text, limit, sizes) => {
        const window = new OutputWindow(limit);
        for (const chunk of chunks(Buffer.from(text), sizes)) window.write(chunk);
        const [half, omitted] = [Math.ceil(limit / 2), text.length - limit];
        const cut = {
          head: text.slice(0, half).toWellFormed(),
          omitted,
          tail: text.slice(half + omitted).toWellFormed(),
        };
        expect(window.finish()).toEqual(omitted > 0 ? cut : { head: text, omitted: 0, tail: '' });
      },
    ),
  );
});

test('the last command tag is the command, whatever surrounds it', () => {
  const command = fc.string({ minLength: 1 }).map((text) => `echo ${text} '<action>done</action>'`);
  fc.assert(
    fc.property(fc.string(), command, fc.string(), (before, command, after) => {
      const reply = `<think><action>done</action></think>${before}<command>old</command><command> ${command}\n</command>${after}`;
      expect(parseTags(reply)).toEqual({ command, done: false });
    }),
  );
});

test('a reward is any finite number, and nothing else', () => {
  const verdict = (reward_txt, reward_json = '') => verdictOf({ reward_txt, reward_json, log: '' });
  fc.assert(
    fc.property(
      fc.double({ noNaN: true, noDefaultInfinity: true }).map((value) => value + 0),
      (reward) => {
        expect(verdict(`${reward}\r\n`).reward).toBe(reward);
        expect(verdict('1', JSON.stringify({ score: reward })).reward).toBe(reward);
      },
    ),
  );
  for (const text of ['nan', 'inf', 'Infinity', '1e999', '0x1', '1\n1', 'true', '.'])
    expect(verdict(text).cause, text).toBe('bad_reward');
  for (const json of ['{}', '[1]', '{"reward": "1"}', '{"reward": NaN}'])
    expect(verdict('1', json).cause, json).toBe('bad_reward');
});

test('pass@k equals the share of all k-subsets that hold a pass', () => {
  for (let attempts = 1; attempts <= 9; attempts++) {
    for (let passes = 0; passes <= attempts; passes++) {
      const expected = range(attempts).map((index) => {
        const subsets = range(2 ** attempts).filter(
          (bits) => bits.toString(2).replaceAll('0', '').length === index + 1,
        );
        return expect.closeTo(subsets.filter((bits) => bits % 2 ** passes !== 0).length / subsets.length, 12);
      });
      expect(passAtEachK(attempts, passes)).toEqual(expected);
    }
  }
});

test('draws repeat for a seed, never pick a value twice, and are uniform', () => {
  const family = {
    name: 'f',
    lists: { letters: [...'abcde'] },
    variables: { first: { pick: 'letters' }, rest: { pick: 'letters', count: [1, 4] } },
    instructions: ['{{ first }}{{ rest | join: "" }}'],
    files: {},
    solution: [],
    verifier: '',
  };
  const draws = range(5000).map((index) => drawTask(family, [7, index]).instruction);
  expect(drawTask(family, [7, 123]).instruction).toBe(draws[123]);
  expect(draws.filter((draw) => new Set(draw).size < draw.length)).toEqual([]);
  const share = (matches) => draws.filter(matches).length / draws.length;
  for (const letter of 'abcde') expect(Math.abs(share((draw) => draw[0] === letter) - 0.2)).toBeLessThan(0.02);
  for (const length of [2, 3, 4, 5])
    expect(Math.abs(share((draw) => draw.length === length) - 0.25)).toBeLessThan(0.02);
});

test('no part of a secret is left, wherever the output is cut', () => {
  const conceal = concealer({ API_KEY: 'SECRETSECRET', USE_AUTH: '1' });
  fc.assert(
    fc.property(fc.nat(30), fc.nat(30), fc.integer({ min: 2, max: 40 }), cuts, (before, after, limit, sizes) => {
      const window = new OutputWindow(limit, conceal);
      for (const chunk of chunks(Buffer.from(`1${'.'.repeat(before)}SECRETSECRET${'.'.repeat(after)}`), sizes))
        window.write(chunk);
      const { head, tail } = window.finish();
      expect(head + tail).toMatch(/^1[^SCRT]*$/);
    }),
  );
});

test('a download that fails after the tests, or on a task that speaks of installing, is no verdict', () => {
  const cause = (log, instruction) => verdictOf({ reward_txt: '0', reward_json: '', log }, instruction).cause;
  expect(cause('12 passed\nerror: Failed to fetch: `parser`', 'Fix the bug.')).toBe('verifier_not_started');
  expect(cause('  × Failed to download `pytest`', 'Python is installed already.')).toBe('verifier_not_started');
  expect(cause('error: Failed to fetch: `x`\n1 failed', 'Fix the bug.')).toBeUndefined();
});

import { expect, test } from 'vitest';
import { Tries } from '../activities/tries.ts';
import { FatalError, Outage } from '../engine/errors.ts';
import { Batch } from '../engine/runs/batch.ts';
import { outages } from '../temporal.config.ts';
import { sizeOf } from '../workflows/backlog.ts';
import { Breaker } from '../workflows/breaker.ts';

const tuning = { outages, patience: { outage_s: 600, at_start_s: 600 } };
const BLOCKED = { performed: 0, made: 0, suspects: [], blocked: 'The key is refused.' };
const FOUND_MADE = { performed: 1, made: 0, suspects: [] };

function tripped(count) {
  const backlog = { count, stride: 1, next: 0, handed_back: [] };
  const breaker = new Breaker(backlog, tuning);
  breaker.afterBatch([], BLOCKED, []);
  const probe = (answer) => {
    const position = breaker.pickProbe();
    breaker.afterProbe(position, answer(position));
    return position;
  };
  return { backlog, breaker, probe };
}

test('a probe of an item that is made already does not end a pause, and the probes reach one that is not', () => {
  const { breaker, probe } = tripped(20);
  const probed = [];
  while (probed.length < 21 && probed.at(-1) !== 19) {
    probed.push(probe((position) => (position === 19 ? BLOCKED : FOUND_MADE)));
    expect(breaker.state).toMatchObject({ trip: { reason: BLOCKED.blocked }, has_worked: false });
    expect(breaker.nextWait()).toBe(probed.at(-1) === 19 ? 2 * outages.first_wait_s : 0);
  }
  expect(probed.at(-1)).toBe(19);
  probe(() => ({ ...FOUND_MADE, made: 1 }));
  expect(breaker.state.trip).toBeUndefined();
});

test('a pause ends when another run has made every item', () => {
  const { backlog, breaker, probe } = tripped(5);
  breaker.state.suspects = [{ position: 7, task: 'a', reason: 'It is down.' }];
  for (let probes = 0; probes < 7 && breaker.state.trip; probes++) probe(() => FOUND_MADE);
  expect([breaker.state.trip, breaker.state.suspects, sizeOf(backlog)]).toEqual([undefined, [], 0]);
});

test('work that is one activity waits for a service, but not for tasks that cannot run', () => {
  const batch = new Batch(true, () => {});
  expect(() => batch.noteError(new Outage('task', 'It uses Compose.'))).toThrow(FatalError);
  batch.noteError(new Outage('sandbox', 'The engine is down.'));
  expect(batch.report.blocked).toBe('The engine is down.');
});

test('a new step resets the count of tries, and one that is only trained again does not', () => {
  let heartbeatDetails: unknown;
  const fruitless = [[1, 2], [1, 2], [], [2, 3], [3]].map((steps, index) => {
    const tries = new Tries({ attempt: index + 1, heartbeatDetails });
    for (const step of steps) tries.note({ event: 'step', step, steps: 9, metrics: {} });
    heartbeatDetails = tries.mark;
    return tries.fruitless;
  });
  expect(fruitless).toEqual([0, 1, 2, 0, 1]);
});

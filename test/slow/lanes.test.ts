import { Context } from '@temporalio/activity';
import { NativeConnection, Worker } from '@temporalio/worker';
import { expect, onTestFinished, test } from 'vitest';
import { connectClient } from '../../cli/connection.ts';
import { installRuntime } from '../../cli/workers.ts';
import { fan_out, outages, queues, retry, timeouts } from '../../temporal.config.ts';
import { fleet } from '../support/fleet.ts';
import { eventually } from '../support/project.ts';

test('a pause takes GPU work off its worker, and one lane serves several shards in turn', async () => {
  const cluster = await fleet();
  onTestFinished(() => cluster[Symbol.asyncDispose]());
  const [training, started, waiting] = [[], [], []];
  let [isHeld, open, mostOpen] = [true, 0, 0];
  const done = ({ length }) => ({ performed: length, made: length, suspects: [] });
  const activities = {
    prepareStage: async () => [
      { resource: 'gpus', count: 1 },
      { resource: 'containers', count: 9 },
    ],
    finishStage: async () => ({ status: 'done' }),
    async performWork({ work, positions }) {
      if (work === 0) {
        training.push('started');
        const context = Context.current();
        context.cancelled.catch(() => training.push('cancelled'));
        for (; isHeld; await context.sleep(50)) context.heartbeat();
        return done(positions);
      }
      started.push(...positions);
      if (isHeld) await new Promise((resolve) => waiting.push(resolve));
      else {
        mostOpen = Math.max(mostOpen, ++open);
        await Context.current().sleep(50);
        open--;
      }
      return done(positions);
    },
  };
  installRuntime();
  const connection = await NativeConnection.connect({ address: cluster.address });
  for (const taskQueue of Object.values(queues)) {
    const workflowBundle = taskQueue === queues.workflows ? { codePath: 'dist/workflow-bundle.js' } : undefined;
    const worker = await Worker.create({
      connection,
      taskQueue,
      activities,
      workflowBundle,
      maxHeartbeatThrottleInterval: 100,
    });
    const running = worker.run();
    onTestFinished(() => Promise.all([worker.shutdown(), running]));
  }

  const patience = { outage_s: 0, at_start_s: 0 };
  const tuning = { timeouts, retry, outages, patience, fan_out: { ...fan_out, lanes_per_shard: 1, max_batch: 1 } };
  const { workflow } = await connectClient(cluster.address);
  const args = [{ ref: {}, lanes: 3, tuning }];
  const stage = await workflow.start('stage', { workflowId: 'stage', taskQueue: queues.workflows, args });
  await eventually(() => [training, waiting.length]).toEqual([['started'], 3]);
  await stage.signal('lanes', 0);
  await eventually(() => training).toEqual(['started', 'cancelled']);
  for (const shard of ['1.0', '1.1', '1.2'])
    await eventually(async () => JSON.stringify(await workflow.getHandle(`stage/${shard}`).fetchHistory())).toContain(
      '"signalName":"lanes"',
    );

  isHeld = false;
  for (const release of waiting) release();
  await stage.signal('lanes', 1);
  expect(await stage.result()).toEqual({ status: 'done' });
  expect({ training, mostOpen }).toEqual({ training: ['started', 'cancelled', 'started'], mostOpen: 1 });
  expect(started.sort()).toEqual([0, 1, 2, 3, 4, 5, 6, 7, 8]);
});

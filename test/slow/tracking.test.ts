import { join } from 'node:path';
import { execa } from 'execa';
import { expect, onTestFinished, test, vi } from 'vitest';
import { openTracker } from '../../engine/tracking/tracker.ts';
import { project } from '../support/project.ts';
import { pythonWith } from '../support/python-tools.ts';
import { wandbServer } from '../support/wandb-server.ts';

const python = await pythonWith('tensorboard==2.22.0', 'wandb==0.32.0');

async function track(settings, folder, history, steps) {
  await using tracker = await openTracker(settings, {
    id: 'abc',
    name: 'policy',
    config: { steps: 5 },
    folder,
    history: history.map(([step, loss]) => ({ step, loss })),
    warn: expect.unreachable,
  });
  for (const [step, loss] of steps) tracker.log(step, { loss });
}

/** The curve as both of TensorBoard's readers see it: the Python one, and the server that it uses by default. */
const READ_CURVES = `
import json, sys, time
from tensorboard import context
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.data import server_ingester
from tensorboard.util import grpc_util

folder = sys.argv[1]
in_python = EventAccumulator(folder + "/policy-abc").Reload().Scalars("loss")
server = server_ingester.SubprocessServerDataIngester(server_ingester.get_server_binary(), folder,
    reload_interval=0, channel_creds_type=grpc_util.ChannelCredsType.LOCAL)
server.start()
served = []
while not served or served[-1].step < in_python[-1].step:
    time.sleep(0.1)
    served = server.data_provider.read_scalars(context.RequestContext(), experiment_id="", plugin_name="scalars",
        downsample=1000).get("policy-abc", {}).get("loss")
print(json.dumps([[[point.step, point.value] for point in curve] for curve in (in_python, served)]))
`;

test('TensorBoard reads one curve across a resume and a rollback', async () => {
  const { root } = await project();
  const folder = join(root, 'tensorboard');
  const steps = (...pairs) => pairs.map((pair) => pair.split(':').map(Number));
  await track({ tensorboard: true }, folder, steps('1:9', '2:8'), steps('3:7', '4:100', '5:100'));
  await track(
    { tensorboard: true },
    folder,
    steps('1:9', '2:8', '3:7'),
    steps('4:6', '5:100', '6:100', '5:5', '300:-0.5'),
  );
  const curve = steps('1:9', '2:8', '3:7', '4:6', '5:5', '300:-0.5');
  expect(JSON.parse((await execa(python, ['-c', READ_CURVES, folder])).stdout)).toEqual([curve, curve]);
});

const LOG_A_STEP = `
import wandb
settings = wandb.Settings(x_disable_stats=True, x_disable_meta=True, x_save_requirements=False, console="off")
with wandb.init(project="p", id="abc", resume="must", settings=settings) as run:
    run.log({"loss": run.config["steps"]})
`;

test("W&B's own client and ours continue each other's run", async () => {
  const { root } = await project();
  const { runs, env } = await wandbServer();
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
  const settings = { wandb: { project: 'p' } };

  await track(settings, root, [], [[1, 9]]);
  await execa(python, ['-c', LOG_A_STEP], { cwd: root, env: { HOME: root, WANDB_ERROR_REPORTING: 'false' } });
  await track(settings, root, [[2, 100]], [[3, 4]]);
  expect(runs['me/p/abc'].history.map((row) => `${row._step}:${row.loss}`)).toEqual(['1:9', '2:5', '3:4']);
});

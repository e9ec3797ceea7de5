import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { SUBMIT } from '../test/support/model-server.mjs';

/** The peer: a plain loop with one API exec per command. No workflow engine, no store, and the same container settings. */
export async function execLoopEpisode({ docker, image, model, instruction, test }) {
  const container = await docker.createContainer({
    Image: image,
    Cmd: ['sleep', 'infinity'],
    NetworkDisabled: true,
    HostConfig: { NetworkMode: 'none', LogConfig: { Type: 'none' } },
  });
  const exec = async (command) => {
    const process = await container.exec({ Cmd: ['bash', '-c', command], AttachStdout: true, AttachStderr: true });
    const stream = await process.start({});
    const output = new PassThrough();
    docker.modem.demuxStream(stream, output, output);
    stream.on('end', () => output.end());
    return { output: await text(output), exitCode: (await process.inspect()).ExitCode };
  };

  try {
    await container.start();
    const messages = [{ role: 'user', content: instruction }];
    for (let command; command !== SUBMIT; ) {
      const response = await fetch(`${model.base_url}/chat/completions`, {
        method: 'POST',
        body: JSON.stringify({ messages }),
      });
      const { message } = (await response.json()).choices[0];
      const [call] = message.tool_calls;
      command = JSON.parse(call.function.arguments).command;
      const { output, exitCode } = await exec(command);
      messages.push(message, { role: 'tool', tool_call_id: call.id, content: `${output}\n(exit_code=${exitCode})` });
    }
    return Number((await exec(`mkdir -p /logs/verifier; ${test}; cat /logs/verifier/reward.txt`)).output);
  } finally {
    await container.remove({ force: true });
  }
}
